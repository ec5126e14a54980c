"""The stores and services that assets name. Each shows its settings, and gives a run the library's adapter."""

import os
from functools import lru_cache
from typing import Any, ClassVar, Self

import dagster as dg
from pydantic import Field

from paddock.adapters import processes
from paddock.adapters.home import Home
from paddock.domain.errors import Refused
from paddock.services.platform import Platform
from paddock.services.sites import site_of
from paddock.services.tables.schema import warehouse_of

PROCESS_TAG = "paddock/process"


class HomeResource(dg.ConfigurableResource[Any]):
    """A part of the home. Runs share it with the portal and the command line, so `paddock.toml` decides for all."""

    adapter: ClassVar[Any]

    location: str
    secrets_from: str = Field(default="", description="The variables that hold its secrets, which are never shown.")

    @classmethod
    def of(cls, home: Home) -> Self:
        raise NotImplementedError

    def create_resource(self, context: dg.InitResourceContext) -> Any:
        platform = platform_for(context)
        if context.run and context.run.run_config.get("resources") and self != self.of(platform.home):
            raise Refused(f"A run cannot change {type(self).__name__}. Edit {platform.home.settings_file}, and reload.")
        return type(self).adapter(platform)


class LedgerResource(HomeResource):
    """The SQL database that is the only record of status."""

    adapter = staticmethod(lambda platform: platform.ledger)

    @classmethod
    def of(cls, home: Home) -> Self:
        if ledger := home.settings().ledger:
            return cls(location=ledger.url, secrets_from="PGPASSWORD")
        return cls(location=str(home.root / "ledger.sqlite"))


class ObjectsResource(HomeResource):
    """Patches, weights, logs and evidence by hash, and the inbox."""

    adapter = staticmethod(lambda platform: platform.objects)

    @classmethod
    def of(cls, home: Home) -> Self:
        return cls(**_folder(home, "objects"))


class WarehouseResource(HomeResource):
    """The Parquet files that analysts read."""

    adapter = staticmethod(warehouse_of)

    warehouse_grace_s: float

    @classmethod
    def of(cls, home: Home) -> Self:
        return cls(**_folder(home, "warehouse"), warehouse_grace_s=home.settings().warehouse_grace_s)


class RegistryResource(HomeResource):
    """Engine images, pinned by digest."""

    adapter = staticmethod(lambda platform: platform.registry)

    @classmethod
    def of(cls, home: Home) -> Self:
        if registry := home.settings().registry:
            return cls(location=registry.repository, secrets_from="PADDOCK_REGISTRY_USER, PADDOCK_REGISTRY_PASSWORD")
        return cls(location=str(home.root / "registry"))


class EnginesResource(HomeResource):
    """Starts and ends engines: in a sandbox on this machine, or as pods."""

    adapter = staticmethod(lambda platform: platform.engines)

    profile: str
    max_context_tokens: int

    @classmethod
    def of(cls, home: Home) -> Self:
        settings = home.settings()
        location = "this machine" if site_of(settings).local else f"namespace {settings.kubernetes.namespace}"
        return cls(location=location, **settings.model_dump(include={"profile", "max_context_tokens"}))


class HubResource(HomeResource):
    """Models from the Hugging Face Hub, by way of this machine's cache."""

    adapter = staticmethod(lambda platform: platform.hub)

    @classmethod
    def of(cls, home: Home) -> Self:
        return cls(location=str(home.cache), secrets_from="HF_TOKEN")


STORES: dict[str, type[HomeResource]] = {
    "ledger": LedgerResource,
    "objects": ObjectsResource,
    "warehouse": WarehouseResource,
    "registry": RegistryResource,
    "engines": EnginesResource,
    "hub": HubResource,
}


@lru_cache(maxsize=1)
def platform_of(run_id: str) -> Platform:
    """The platform of PADDOCK_HOME. The resources of one run share it."""
    return Platform()


def platform_for(context: dg.InitResourceContext) -> Platform:
    """The platform for a resource that is being set up. It tags the run with its process, by which a kill is seen."""
    if context.run is None or context.instance is None:
        return Platform()
    return _tagged(context.instance, context.run.run_id)


@lru_cache(maxsize=1)
def _tagged(instance: dg.DagsterInstance, run_id: str) -> Platform:
    instance.add_run_tags(run_id, {PROCESS_TAG: f"{run_id} {processes.identity(os.getpid())}"})
    return platform_of(run_id)


def _folder(home: Home, name: str) -> dict[str, str]:
    if s3 := home.settings().s3:
        location = f"s3://{s3.bucket}/{s3.prefix}/{name}" + (f" at {s3.endpoint_url}" if s3.endpoint_url else "")
        return {"location": location, "secrets_from": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY"}
    return {"location": str(home.root / name)}
