"""PostgreSQL, SeaweedFS and a registry, and the settings that point a home at them."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
import psycopg2
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.servers.registry import RegistryServer, registry_server
from tests.servers.running import free_port, listens, program, running

BUCKET = "paddock-tests"
SECRETS = {"PGPASSWORD": "ledger-secret-4417", "AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "s3-secret-9052"}


@dataclass(frozen=True)
class Stores:
    postgres_port: int
    s3_url: str
    registry: RegistryServer

    @property
    def environment(self):
        # Without keys, boto3 would ask a cloud's metadata address.
        return {**SECRETS, **self.registry.environment, "AWS_EC2_METADATA_DISABLED": "true"}

    @property
    def secrets(self):
        return [value for name, value in self.environment.items() if "PASSWORD" in name or "SECRET" in name]

    def new_settings(self):
        """A paddock.toml for an empty database, prefix and repository."""
        name = f"test_{secrets.token_hex(4)}"
        with closing(_connect(self.postgres_port)) as db:
            db.autocommit = True
            db.cursor().execute(f"CREATE DATABASE {name}")
        return (
            f'[ledger]\nurl = "postgresql://paddock@127.0.0.1:{self.postgres_port}/{name}"\n'
            f'[s3]\nbucket = "{BUCKET}"\nprefix = "{name}"\nendpoint_url = "{self.s3_url}"\nregion = "us-east-1"\n'
            f'[registry]\nrepository = "{self.registry.host}/paddock/{name}"\nplain_http = true\n'
        )


@contextmanager
def all_stores(folder):
    with ExitStack() as stack:
        port, url = stack.enter_context(_postgres()), stack.enter_context(_seaweed(folder / "s3"))
        yield Stores(port, url, stack.enter_context(registry_server(folder / "registry")))


@contextmanager
def _postgres():
    initdb, postgres, port = program("initdb"), program("postgres"), free_port()
    # It refuses to run as root, and no other user can reach root's own temporary folders.
    as_user = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="paddock-postgres-", ignore_cleanup_errors=True) as name:
        (folder := Path(name)).joinpath("password").write_text(SECRETS["PGPASSWORD"])
        if as_user:
            shutil.chown(folder, **as_user)
        options = ["-U", "paddock", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--no-sync"]
        subprocess.run([initdb, "-D", "data", *options], cwd=folder, check=True, capture_output=True, **as_user)
        command = [postgres, "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F", "-N", 200]
        with running(command, folder / "log", lambda: _takes_a_connection(port), cwd=folder, **as_user):
            yield port


def _connect(port):
    return psycopg2.connect(f"postgresql://paddock@127.0.0.1:{port}/postgres", password=SECRETS["PGPASSWORD"])


def _takes_a_connection(port):
    try:
        _connect(port).close()
    except psycopg2.OperationalError:
        return False
    return True


@contextmanager
def _seaweed(folder):
    folder.mkdir(parents=True)
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = {**ports, "dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.port.iceberg": 0}
    options |= {"master.telemetry": "false", "master.raftHashicorp": "true", "master.raftBootstrap": "true"}
    options |= {"volume.max": 50, "master.volumeSizeLimitMB": 1000}
    command = [program("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    url, keys = f"http://127.0.0.1:{ports['s3.port']}", [SECRETS["AWS_ACCESS_KEY_ID"], SECRETS["AWS_SECRET_ACCESS_KEY"]]
    client = boto3.Session(*keys).client(
        "s3", "us-east-1", endpoint_url=url, config=Config(retries={"max_attempts": 0})
    )

    def takes_an_object():
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            return client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
        except (BotoCoreError, ClientError):
            return False

    environment = {"PATH": os.environ["PATH"], **SECRETS}
    with running(command, folder / "log", lambda: listens(ports["s3.port"]) and takes_an_object(), env=environment):
        yield url
