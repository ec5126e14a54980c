"""The code location of PADDOCK_HOME."""

from typing import Any

import dagster as dg

from dagster_project.build import paddock_definitions
from paddock.adapters.home import Home


def step_outputs(home: Home) -> dict[str, Any]:
    """The I/O manager for steps that an operator adds. Paddock's own pass their data through the stores."""
    if (s3 := home.settings().s3) is None:
        return {}
    from dagster_aws.s3 import S3PickleIOManager, S3Resource

    client = S3Resource(endpoint_url=s3.endpoint_url, region_name=s3.region)
    return {"io_manager": S3PickleIOManager(s3_resource=client, s3_bucket=s3.bucket, s3_prefix=f"{s3.prefix}/steps")}


defs = dg.Definitions.merge(
    paddock_definitions(),
    dg.Definitions(resources=step_outputs(Home.from_environment()), executor=dg.in_process_executor),
)
