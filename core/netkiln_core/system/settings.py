"""What an operator can set, each as an environment variable: NETKILN_ and the field's name in capitals."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, FilePath, PositiveFloat, PositiveInt, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from netkiln.errors import InvalidInput
from netkiln_core.system.machine import memory_bytes

_MIN_RUN_BYTES = 128 << 20


def _split_at_commas(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


Port = Annotated[int, Field(ge=0, le=65535)]
# NoDecode stops pydantic from parsing the variable as JSON.
CommaSeparated = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_at_commas)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NETKILN_", env_ignore_empty=True, use_attribute_docstrings=True)

    home: Path = Field(default_factory=lambda: user_data_path("netkiln"))
    """The folder for the embedded database, broker and artifacts. Default: the platform's user data folder."""
    database_url: str = Field(default="", repr=False)
    """A `postgresql://` URL. Default: SQLite in `home`."""
    broker_url: str = Field(default="", repr=False)
    """A `redis://` URL. Default: a SQLite queue in `home`."""
    artifacts_url: str = Field(default="", repr=False)
    """A folder that the service and all workers share, or an `s3://` URL. Default: one in `home`."""
    host: str = "127.0.0.1"
    """The address to listen on. An address other than loopback requires an API key or `trust_network`."""
    port: Port = 50051
    """The gRPC port; 0 picks a free one."""
    http_port: Port = 8080
    """The HTTP port; 0 picks a free one."""
    transport: Literal["express", "grpcio"] = "express"
    """The gRPC implementation: `express` or `grpcio`. Both serve the whole API; `express` is many times faster."""
    processes: PositiveInt | None = None
    """The number of serving processes, which share the port. Default: 1 for `up`; for `serve`, one per CPU, up to 8."""
    tls_cert: FilePath | None = None
    """A PEM certificate chain. With `tls_key`, both ports use TLS."""
    tls_key: FilePath | None = None
    """The certificate's private key."""
    tls_client_ca: FilePath | None = None
    """For mutual TLS: the certificate of the authority that must have signed clients' certificates."""
    bootstrap_key: str = Field(default="", repr=False, pattern=r"^([!-~]{24,})?$")
    """A random secret of 24 characters or more, which the service stores as the admin key `bootstrap`."""
    log_format: Literal["text", "json"] = "text"
    """`text`, or `json` for one JSON object per line."""
    trust_network: bool = False
    """Allows a `host` other than loopback without API keys. Anyone who can reach it can then use the whole API."""
    allowed_roots: CommaSeparated = ()
    """Folders and `s3://` prefixes, separated by commas, under which clients may name files by URI."""
    serving_device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where predictions run. `auto` times each model on the CPU and on a GPU, if there is one."""
    max_batch_rows: PositiveInt = 256
    """The most rows in one run of a model. Larger requests are split."""
    max_queued_requests: PositiveInt = 4096
    """The most requests that may wait for one model in one process. More are refused at once."""
    model_memory_bytes: PositiveInt | None = None
    """The memory that loaded models may use in each serving process. Default: half of the memory, divided among the
    processes."""
    run_memory_bytes: PositiveInt | None = None
    """The memory that a served model may use while it runs, beside its weights. A request that needs more is split, or
    fails. Default: an eighth of the memory, divided among the processes, and 128 MiB at least."""
    max_run_s: PositiveFloat = 60
    """How long one run of a served model may take. It also limits the trial run of an import."""
    max_buffered_bytes: PositiveInt | None = None
    """The most bytes of unfinished requests and unsent replies in one process, on both ports together. Default: an
    eighth of the memory, divided among the processes, from 80 MiB to 1 GiB."""
    max_streams: PositiveInt = 1024
    """The most concurrent calls on one connection."""
    connection_idle_s: PositiveFloat = 300
    """How long a connection may go without calls, or leave a message half sent or unread."""
    connection_age_s: PositiveFloat = 1800
    """The age of a connection at which its client is asked to reconnect, which spreads load. Open calls continue."""
    drain_s: PositiveFloat = 5
    """How long open calls get to finish when the service stops."""
    max_data_bytes: PositiveInt = 16 << 30
    """The size limit for a data set. It applies both to the stored file and to its unpacked content."""
    max_queued_jobs: PositiveInt = 10_000
    """The most jobs that may wait. More are refused."""
    keep_days: PositiveFloat = 30
    """How long an ended job keeps its events, and the checkpoints that it could be resumed from."""
    queues: Annotated[tuple[Literal["cpu", "gpu"], ...], NoDecode, BeforeValidator(_split_at_commas)] = ()
    """The job queues that a worker takes from, separated by commas. Default: `cpu`, and `gpu` too if it has one."""
    jobs_per_device: PositiveInt = 1
    """How many jobs a worker runs at once on each GPU, or on its CPU if it has none."""
    data_memory_bytes: PositiveInt | None = None
    """Training data up to this size is kept on the device, and larger data is streamed to it. Default: half of the
    device's free memory."""
    cache_bytes: PositiveInt = 20 << 30
    """The size limit for the cache in `home`, where a worker keeps decoded data and a service keeps models from S3."""
    lease_s: PositiveFloat = 10
    """How long a worker may go without a heartbeat before its job is given to another worker."""
    stall_s: PositiveFloat = 600
    """How long a job may make no progress before its process is killed."""
    checkpoint_s: PositiveFloat = 5
    """The least time between checkpoints."""
    max_attempts: PositiveInt = 3
    """How many times in a row a job may die without a new checkpoint before it fails."""

    @model_validator(mode="after")
    def _default_to_storage_in_home(self) -> Self:
        self.home = self.home.expanduser().resolve()
        self.database_url = self.database_url or f"sqlite:///{self.home / 'netkiln.db'}"
        self.broker_url = self.broker_url or f"sqla+sqlite:///{self.home / 'broker.db'}"
        self.artifacts_url = self.artifacts_url or str(self.home / "artifacts")
        return self

    @property
    def model_budget_bytes(self) -> int:
        """`model_memory_bytes`, or its default."""
        return self.model_memory_bytes or memory_bytes() // 2 // (self.processes or 1)

    @property
    def run_budget_bytes(self) -> int:
        """`run_memory_bytes`, or its default."""
        return self.run_memory_bytes or max(_MIN_RUN_BYTES, memory_bytes() // 8 // (self.processes or 1))

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Reads the environment; flags that are not None override it."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            first_error = error.errors()[0]
            variable = _variable_name(str(first_error["loc"][0]))
            raise InvalidInput("BAD_SETTING", f"{variable}: {first_error['msg']}.") from None

    def as_environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings."""
        variables = {}
        for name, value in self:
            if value is not None:
                variables[_variable_name(name)] = ",".join(value) if isinstance(value, tuple) else str(value)
        return variables


def _variable_name(field_name: str) -> str:
    return f"NETKILN_{field_name.upper()}"
