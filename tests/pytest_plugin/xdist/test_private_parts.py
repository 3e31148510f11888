"""The private parts of xdist and execnet that we rely on. These tests fail when one of them moves."""

import inspect
import socket

import execnet
from execnet.gateway_socket import SocketIO
from xdist.scheduler import LoadScheduling


def test_the_load_scheduler_sends_every_batch_through_one_method():
    assert list(inspect.signature(LoadScheduling._send_tests).parameters) == ["self", "node", "num"]
    assert "self._send_tests(" in inspect.getsource(LoadScheduling.schedule)
    assert "self._send_tests(" in inspect.getsource(LoadScheduling.check_schedule)


def test_a_gateway_writes_through_its_io():
    group = execnet.Group()
    try:
        channel = group.makegateway("popen").newchannel()
        assert callable(channel.gateway._io.write)
    finally:
        group.terminate(10)


def test_a_sockets_io_is_known_by_its_sock():
    with socket.socket() as sock:
        assert SocketIO(sock, execnet.default_group.execmodel).sock is sock
