"""What an operator can set, each as an environment variable: NETKILN_ and the field's name in capitals."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, FilePath, PositiveFloat, PositiveInt, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from netkiln.errors import InvalidInput

Port = Annotated[int, Field(ge=0, le=65535)]
_SPLIT = BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)
Words = Annotated[tuple[str, ...], NoDecode, _SPLIT]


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
    """The address to listen on. Any but loopback needs an API key, or `trust_network`."""
    port: Port = 50051
    """The gRPC port; 0 picks a free one."""
    http_port: Port = 8080
    """The HTTP port; 0 picks a free one."""
    transport: Literal["express", "grpcio"] = "express"
    """What carries gRPC calls. Both serve the whole API; `express` is many times faster."""
    processes: PositiveInt | None = None
    """Serving processes on the one port. Default: 1 for `up`; for `serve`, the CPU limit, up to 8."""
    tls_cert: FilePath | None = None
    """A PEM certificate chain. With `tls_key`, both ports use TLS."""
    tls_key: FilePath | None = None
    """The certificate's private key."""
    tls_client_ca: FilePath | None = None
    """For mutual TLS: the authority that clients' certificates must come from."""
    bootstrap_key: str = Field(default="", repr=False, pattern=r"^([!-~]{24,})?$")
    """A random secret of 24 characters or more, which the service stores as the admin key `bootstrap`."""
    log_format: Literal["text", "json"] = "text"
    """`text`, or `json` for one object a line."""
    trust_network: bool = False
    """Lets anyone who can reach a `host` other than loopback use the whole API."""
    allowed_roots: Words = ()
    """Folders and `s3://` prefixes, separated by commas, under which clients may name files by URI."""
    serving_device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where predictions run. `auto` times each model on the CPU and on a GPU, if there is one."""
    max_batch_rows: PositiveInt = 256
    """The most rows in one run of a model. Larger requests are split."""
    max_queued_requests: PositiveInt = 4096
    """The most requests that may wait for one model in one process. More are refused at once."""
    model_memory_bytes: PositiveInt | None = None
    """How much loaded models may take in one process. Default: its share of half the memory."""
    max_buffered_bytes: PositiveInt = 1 << 30
    """The most bytes of unfinished requests and unsent replies in one process."""
    max_streams: PositiveInt = 1024
    """The most calls at once on one connection."""
    connection_idle_s: PositiveFloat = 300
    """How long a connection may go without calls, or leave a message half sent or unread."""
    connection_age_s: PositiveFloat = 1800
    """When a client is asked to connect anew, which spreads load. Open calls go on."""
    drain_s: PositiveFloat = 5
    """How long open calls get to finish when the service stops."""
    max_data_bytes: PositiveInt = 16 << 30
    """The largest data set, both as stored and unpacked."""
    max_queued_jobs: PositiveInt = 10_000
    """The most jobs that may wait. More are refused."""
    keep_days: PositiveFloat = 30
    """How long an ended job keeps its events, and the checkpoints that it could be resumed from."""
    queues: Annotated[tuple[Literal["cpu", "gpu"], ...], NoDecode, _SPLIT] = ()
    """What a worker takes, separated by commas. Default: `cpu`, and `gpu` too if it has one."""
    jobs_per_device: PositiveInt = 1
    """How many jobs a worker runs at once on each GPU, or on its CPU if it has none."""
    data_memory_bytes: PositiveInt | None = None
    """Training rows that take more stay off the device, and are streamed. Default: half of its free memory."""
    cache_bytes: PositiveInt = 20 << 30
    """How much a worker keeps in `home` of decoded data, and a service of models from S3."""
    lease_s: PositiveFloat = 10
    """How long a worker may be silent before its job goes to another."""
    stall_s: PositiveFloat = 600
    """How long a job may make no progress before its process is killed."""
    checkpoint_s: PositiveFloat = 5
    """The least time between checkpoints."""
    max_attempts: PositiveInt = 3
    """How many times in a row a job may die without a new checkpoint before it fails."""

    @model_validator(mode="after")
    def _embed_what_is_unset(self) -> Self:
        self.home = self.home.expanduser().resolve()
        self.database_url = self.database_url or f"sqlite:///{self.home / 'netkiln.db'}"
        self.broker_url = self.broker_url or f"sqla+sqlite:///{self.home / 'broker.db'}"
        self.artifacts_url = self.artifacts_url or str(self.home / "artifacts")
        return self

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Reads the environment; flags that are not None override it."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidInput("BAD_SETTING", f"NETKILN_{str(first['loc'][0]).upper()}: {first['msg']}.") from None

    def as_environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings."""
        return {
            f"NETKILN_{name.upper()}": ",".join(value) if isinstance(value, tuple) else str(value)
            for name, value in self
            if value is not None
        }
