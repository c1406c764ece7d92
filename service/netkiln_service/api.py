"""Registers every gRPC service on a server, along with the standard health and reflection services."""

from collections.abc import Iterable
from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.rpc import error_details_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from netkiln.v1 import datasets_pb2, inference_pb2, jobs_pb2, keys_pb2, models_pb2, predictions_pb2
from netkiln_core.store import Store
from netkiln_service.buffers import BufferBudget
from netkiln_service.calls import add_servicer
from netkiln_service.dispatcher import Dispatcher
from netkiln_service.readiness import Readiness
from netkiln_service.servicers.datasets import Datasets
from netkiln_service.servicers.inference import Inference
from netkiln_service.servicers.jobs import Jobs
from netkiln_service.servicers.keys import Keys
from netkiln_service.servicers.models import Models
from netkiln_service.servicers.predictions import Predictions
from netkiln_service.serving.catalog import Catalog

# netkiln's stubs of the Open Inference Protocol have a protobuf package of their own, so that they can be imported
# beside another library's. On the wire, the service must have the standard package name.
_OUR_PACKAGE = inference_pb2.DESCRIPTOR.package
_STANDARD_PACKAGE = "inference"


class Api:
    def __init__(self, store: Store, catalog: Catalog, dispatcher: Dispatcher) -> None:
        self.health = Readiness()
        self.inference = Inference(catalog, store.settings.max_queued_requests, self.health)
        self.predictions = Predictions(catalog, store.settings.max_queued_requests)
        self.access = catalog.access
        self.buffers = BufferBudget(store.settings)
        self.servicers: dict[Any, object] = {
            datasets_pb2.DESCRIPTOR: Datasets(store),
            jobs_pb2.DESCRIPTOR: Jobs(store, dispatcher, catalog),
            keys_pb2.DESCRIPTOR: Keys(store, catalog),
            models_pb2.DESCRIPTOR: Models(store, catalog),
            predictions_pb2.DESCRIPTOR: self.predictions,
            inference_pb2.DESCRIPTOR: self.inference,
        }

    async def add_to(self, server: Any) -> None:
        names = []
        for file, servicer in self.servicers.items():
            [service] = file.services_by_name.values()
            name = _with_standard_package(service.full_name)
            names.append(name)
            add_servicer(server, name, service, servicer, self.access)
        await self.health.start(names)
        health_pb2_grpc.add_HealthServicer_to_server(self.health, server)
        # Reflection gets a descriptor pool of its own, in which the Open Inference Protocol has its standard name.
        pool = DescriptorPool()
        standard_files = [health_pb2.DESCRIPTOR, reflection_pb2.DESCRIPTOR, error_details_pb2.DESCRIPTOR]
        _copy_files(pool, [*self.servicers, *standard_files])
        reflection.enable_server_reflection([health.SERVICE_NAME, reflection.SERVICE_NAME, *names], server, pool)


def _with_standard_package(name: str) -> str:
    return name.replace(_OUR_PACKAGE, _STANDARD_PACKAGE)


def _copy_files(pool: Any, files: Iterable[Any]) -> None:
    """Adds file descriptors and their dependencies to `pool`, renaming the Open Inference Protocol's package."""
    for file in files:
        _copy_files(pool, file.dependencies)
        copy = FileDescriptorProto.FromString(file.serialized_pb)
        if copy.package == _OUR_PACKAGE:
            copy.package = _STANDARD_PACKAGE
            _rename_types(copy.message_type)
            for method in copy.service[0].method:
                method.input_type = _with_standard_package(method.input_type)
                method.output_type = _with_standard_package(method.output_type)
        pool.Add(copy)


def _rename_types(messages: Iterable[DescriptorProto]) -> None:
    for message in messages:
        _rename_types(message.nested_type)
        for field in message.field:
            if field.type_name:
                field.type_name = _with_standard_package(field.type_name)
