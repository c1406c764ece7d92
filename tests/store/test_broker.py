import pytest
import trustme
from kombu.exceptions import OperationalError

from netkiln_core.store.broker import Broker
from tests.support.processes import Daemon, free_port, program


def connect(url):
    with Broker(url).app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)


def test_a_rediss_broker_must_show_a_trusted_certificate_for_its_name(tmp_path, monkeypatch):
    authority, port = trustme.CA(), str(free_port())
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "redis.pem")
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", "0", "--save", "", "--tls-port", port]
    command += ["--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no"]
    probe = [program("redis-cli"), "--tls", "--cacert", trusted, "-p", port, "ping"]
    with Daemon(command, probe, f"rediss://127.0.0.1:{port}") as redis:
        with pytest.raises(OperationalError, match="certificate verify failed"):
            connect(redis.url)
        connect(f"{redis.url}?ssl_ca_certs={trusted}")
        connect(f"{redis.url}?ssl_cert_reqs=none")
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
        connect(redis.url)
        for options in ("", f"?ssl_ca_certs={trusted}"):
            with pytest.raises(OperationalError, match="Hostname mismatch"):
                connect(f"rediss://localhost:{port}{options}")
