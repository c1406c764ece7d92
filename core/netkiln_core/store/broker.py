"""The Celery queue. A message is only a job's id, so losing or repeating one costs nothing but time."""

import ssl
from pathlib import Path

from celery import Celery
from filelock import FileLock
from sqlalchemy import text

from netkiln_core.store.workers import QUEUES

TASK_NAME = "netkiln.run_job"
# Without Redis, the queue is "embedded": kombu keeps it in an SQLite file.
_EMBEDDED = "sqla+sqlite:///"
# By default kombu accepts any certificate. Options such as ssl_ca_certs in the URL replace these.
_VERIFIED_TLS = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}


def queue_name(queue: str) -> str:
    return f"netkiln.{queue}"


class Broker:
    def __init__(self, url: str) -> None:
        self._embedded = url.startswith(_EMBEDDED)
        self.app = Celery("netkiln", set_as_current=False, fixups=[])
        self.app.conf.update(
            # Unlike broker_url, these two are not overridden by another program's CELERY_BROKER_URL.
            broker_read_url=url,
            broker_write_url=url,
            broker_transport_options={} if self._embedded else {"socket_timeout": 10, "socket_connect_timeout": 5},
            broker_use_ssl=_VERIFIED_TLS if url.lower().startswith("rediss://") else False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            task_default_queue=queue_name("cpu"),
            task_ignore_result=True,
            # Acknowledged early. With acks_late, a Redis restart crashes the worker, and a long job starts twice.
            task_acks_late=False,
            worker_disable_prefetch=not self._embedded,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_redirect_stdouts=False,
        )
        if self._embedded:
            self._create_queue(Path(url.removeprefix(_EMBEDDED)))

    def _create_queue(self, file: Path) -> None:
        from kombu.transport.sqlalchemy import Transport

        Transport.polling_interval = 0.05  # There is no option for this; its default is a second.
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # kombu creates its tables on first use, and two processes doing so at once collide.
        with FileLock(f"{file}.lock"), self.app.connection_for_write() as connection:
            connection.default_channel.session.execute(text("PRAGMA journal_mode = WAL"))
            for queue in QUEUES:
                connection.default_channel.queue_declare(queue_name(queue))

    def send(self, job_id: str, queue: str) -> None:
        self.app.send_task(TASK_NAME, args=[job_id], queue=queue_name(queue), retry=False)

    def is_empty(self, queue: str) -> bool:
        """Whether no message is waiting. Also deletes the embedded queue's delivered messages, which kombu keeps."""
        with self.app.pool.acquire(block=True) as connection:
            connection.ensure_connection(max_retries=0)
            channel = connection.default_channel
            if self._embedded:
                channel.session.execute(text("DELETE FROM kombu_message WHERE NOT visible"))
                channel.session.commit()
            return not channel.queue_declare(queue_name(queue)).message_count
