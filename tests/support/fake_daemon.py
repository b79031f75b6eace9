"""A server that answers as it is told to, for what a real daemon cannot be made to say."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.message_factory import GetMessageClass

from recurd.v1 import service_pb2
from recurd.v1.status_pb2 import ErrorDetail

_SERVICE = service_pb2.DESCRIPTOR.services_by_name["RecurdService"]


def refuse(context, code, **detail):
    context.set_trailing_metadata([("recurd-error-bin", ErrorDetail(**detail).SerializeToString())])
    context.abort(code, detail["statement"])


def _handler(method, answer):
    response = GetMessageClass(method.output_type)

    def pack(fields):
        return fields if isinstance(fields, bytes) else response(**fields).SerializeToString()

    kind = "unary_stream" if method.server_streaming else "unary_unary"
    make = getattr(grpc, f"{kind}_rpc_method_handler")
    return make(answer, GetMessageClass(method.input_type).FromString, pack)


@contextlib.contextmanager
def fake_daemon(directory, **answers):
    """Each answer takes a request and a context, and gives the response's fields or bytes."""
    handlers = {name: _handler(_SERVICE.methods_by_name[name], answers[name]) for name in answers}
    address = f"unix:{directory}/fake_daemon.sock"
    with ThreadPoolExecutor(2) as pool:
        server = grpc.server(
            pool, [grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)]
        )
        server.add_insecure_port(address)
        server.start()
        try:
            yield address
        finally:
            server.stop(None).wait()
