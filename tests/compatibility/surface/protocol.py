"""Facts about the wire: services, messages, enumerations, and the status that each kind of error has."""

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from edgehaul_core.errors import KINDS, EdgehaulError, error_to_data
from edgehaul_core.wire import services, statuses


def facts():
    found = {f"Hello: the oldest protocol is {services.OLDEST_PROTOCOL}", f"errors: travel in {statuses.METADATA_KEY}"}
    for kind in (EdgehaulError, *KINDS.values()):
        data = error_to_data(error := kind(""))
        found.add(f"errors: the kind {data['kind']} has the status {statuses.to_status(error)[0].name}")
        found.update(f"errors: have the key {key}" for key in data)
    for service in vars(services).values():
        if isinstance(service, services.Service):
            # The descriptor as a message is the same in every version of protobuf; its Python classes are not.
            found.update(
                file_facts(service.name, FileDescriptorProto.FromString(service.module.DESCRIPTOR.serialized_pb))
            )
    return found


def file_facts(service_name, file):
    for method in file.service[0].method:
        request = "stream " * method.client_streaming + _short(method.input_type)
        response = "stream " * method.server_streaming + _short(method.output_type)
        yield f"service {service_name}: rpc {method.name}({request}) returns ({response})"
    yield from _members(file.package, file.message_type, file.enum_type)


def _members(scope, messages, enumerations):
    for enumeration in enumerations:
        yield from (f"enum {scope}.{enumeration.name}: {value.name} = {value.number}" for value in enumeration.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield f"message {name}: exists"
        yield from (f"message {name}: {_field(message, field)}" for field in message.field)
        yield from _members(name, message.nested_type, message.enum_type)


def _field(message, field):
    kind = _short(field.type_name) or FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    if field.label == FieldDescriptorProto.LABEL_REPEATED:
        kind = f"repeated {kind}"
    elif field.proto3_optional:
        kind = f"optional {kind}"
    elif field.HasField("oneof_index"):
        kind = f"{kind}, one of {message.oneof_decl[field.oneof_index].name}"
    return f"{field.name} = {field.number}, {kind}"


def _short(type_name):
    return type_name.rpartition(".")[2]
