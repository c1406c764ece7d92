"""A batch prediction job. A large one cuts its input into shards, waits for them, and joins their answers."""

import hashlib
import json
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple, cast

from netkiln.errors import AlreadyExists, FailedPrecondition, InvalidInput, quoted_list
from netkiln.protocol.manifests import InputForm, takes_whole_table
from netkiln.v1.jobs_pb2 import BatchPrediction, CreateJobRequest, Job, JobResult, Piece
from netkiln_core.formats.column_names import find_column, match_name
from netkiln_core.formats.findings import Finding, Findings
from netkiln_core.formats.streams import Block
from netkiln_core.formats.tables.table import is_mixed
from netkiln_core.kinds.base.answers import OutputColumns
from netkiln_core.store.files import draft, file_system
from netkiln_core.store.history import job_folder
from netkiln_core.store.jobs import result_file
from netkiln_core.store.roots import Roots
from netkiln_core.system.machine import cpu_count
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.batch import formats
from netkiln_workers.jobs.batch.answers import Answerer
from netkiln_workers.jobs.batch.shards import Input

# How long a shard should take. A crash loses at most this much work, and starting a shard costs about 0.2 s.
SHARD_S = 8


class _Answered(NamedTuple):
    """One block of answers."""

    content: bytes
    errors: Any
    """An Arrow array with a message for each bad row, and null for each other."""
    findings: Findings


def predict_batch(attempt: Attempt, job: Job) -> None:
    """Runs a shard; or a whole job, for the first time or once its shards are done."""
    # A file on S3 that breaks off cannot be continued, so after an outage the shard, or the joining, starts over.
    attempt.with_retries(lambda: _run(attempt, job))


def _run(attempt: Attempt, job: Job) -> None:
    work = job.batch
    is_shard = bool(job.parent)
    if not is_shard and (finished_shards := attempt.store.jobs.parts(job.id)):
        _finish(attempt, job, finished_shards)
        return
    answerer = Answerer(attempt, work, threads=1)
    source = Input(attempt, work, answerer.pipeline)
    shards = [list(work.plan.pieces)] if is_shard else _shards(source, answerer, work)
    if len(shards) > 1:
        requests = [_shard_request(work, pieces) for pieces in shards]
        attempt.with_retries(lambda: attempt.lease.split_into_parts(requests, f"Cut into {len(shards):,} shards."))
        return
    pieces = shards[0] if shards else []
    findings = Findings.from_warnings(warning for piece in pieces for warning in piece.warnings)
    job.result.CopyFrom(_answer_shard(attempt, job, answerer, source.blocks(pieces), findings))
    attempt.store.artifacts.put(_findings_file(job), BytesIO(json.dumps(list(findings)).encode()))
    if is_shard:
        attempt.succeed(job.result)
    else:
        _finish(attempt, job, [job])


def _shards(source: Input, answerer: Answerer, work: BatchPrediction) -> list[list[Piece]]:
    pieces = source.pieces()
    cannot_be_cut = takes_whole_table(answerer.pipeline.manifest)
    if cannot_be_cut and len(pieces) > 1:
        raise InvalidInput("BAD_DATA", f"{work.model} reads a table as a whole, so it takes one file.")
    for piece in pieces:
        source.settle(piece, answerer.aligned)
    if cannot_be_cut:
        return [pieces]
    with closing(cast(Any, source.blocks(pieces))) as blocks:
        first: Block | None = next(blocks, None)
    if not first:
        return source.cut(pieces, 1)
    if not len(first.table):
        return source.cut(pieces, 1) if len(pieces) > 1 else [pieces]
    row_s = _time_a_row(answerer, work, first)
    shard_rows = work.shard_rows or SHARD_S * cpu_count() / row_s
    positions_a_row = first.end / len(first.table)
    return source.cut(pieces, shard_rows * positions_a_row)


def _time_a_row(answerer: Answerer, work: BatchPrediction, first: Block) -> float:
    """Answers the first rows, which also shows whether the input fits the model at all."""
    pipeline = answerer.pipeline
    rows_are_slow = pipeline.writer or pipeline.manifest.input_form == InputForm.MEDIA
    rows = min(len(first.table), 32 if rows_are_slow else 1024)
    trial = first._replace(table=first.table.rows(0, rows), records=first.records and first.records[:rows])
    start = time.monotonic()
    _row_columns(answerer, work, trial)
    return (time.monotonic() - start) / rows


def _shard_request(work: BatchPrediction, pieces: Sequence[Piece]) -> CreateJobRequest:
    request = CreateJobRequest(batch=work)
    request.batch.plan.pieces.extend(pieces)
    return request


def _row_columns(answerer: Answerer, work: BatchPrediction, block: Block) -> OutputColumns:
    """The columns that are kept from the input, and then the answers. The paths of media files are always kept."""
    table = block.table
    answers = answerer.answer(block)
    wanted = table.names if "*" in work.keep or table.names == ["path"] else work.keep
    names = [find_column(name, table.names, table.name, "keep") for name in wanted]
    kept = {name: _kept(block, name) for name in names}
    if both := kept.keys() & {*answers, "probabilities"}:
        raise InvalidInput("BAD_SPEC", f"The output has its own {quoted_list(both)}, so that column cannot be kept.")
    return kept | answers


def _kept(block: Block, name: str) -> Any:
    if block.records:
        return [row.get(name if name in row else match_name(name, list(row))) for row in block.records]
    return block.table[name] if is_mixed(block.table.column(name)) else block.table.column(name)


def _answer_shard(
    attempt: Attempt, job: Job, answerer: Answerer, blocks: Iterable[Block], findings: Findings
) -> JobResult:
    """Each thread takes whole blocks, which scales better than sharing each of onnxruntime's runs."""

    def answer(block: Block) -> _Answered:
        columns = _row_columns(answerer, job.batch, block)
        return _Answered(formats.encode(columns, job.batch.format), columns["error"], block.table.findings)

    def write(done: Future[_Answered]) -> None:
        content, errors, found = done.result()
        findings.extend(found)
        file.write(content)
        result.rows += len(errors)
        result.bad_rows += len(errors) - errors.null_count
        if not result.first_error and errors.null_count < len(errors):
            result.first_error = errors.drop_null()[0].as_py()

    result = JobResult()
    threads = cpu_count()
    most_pending = threads if threads > 1 else 0  # With one core, reading ahead gains nothing.
    pending: deque[Future[_Answered]] = deque()
    with attempt.store.artifacts.create(_answers_file(job)) as file, ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append(pool.submit(answer, block))
            if len(pending) > most_pending:
                write(pending.popleft())
        for done in pending:
            write(done)
    return result


def _answers_file(job: Job) -> str:
    return f"{job_folder(job.id)}/answers"


def _findings_file(job: Job) -> str:
    return f"{job_folder(job.id)}/findings.json"


def _finish(attempt: Attempt, job: Job, parts: Sequence[Job]) -> None:
    work, artifacts = job.batch, attempt.store.artifacts
    name, _, version = work.model.partition(":")
    result = JobResult(model=name, version=int(version), output=work.output)
    result.rows = sum(part.result.rows for part in parts)
    result.bad_rows = sum(part.result.bad_rows for part in parts)
    result.first_error = next(filter(None, (part.result.first_error for part in parts)), "")
    if result.bad_rows > work.max_bad_share * result.rows:
        raise FailedPrecondition(
            "TOO_MANY_BAD_ROWS",
            f"{result.bad_rows:,} of {result.rows:,} rows are bad, which is more than max_bad_share "
            f"({work.max_bad_share:g}). The first: {result.first_error}",
        )

    findings = Findings()
    for part in parts:
        with suppress(FileNotFoundError):  # A shard that an earlier release answered has none.
            findings.extend(Finding(*one) for one in json.loads(artifacts.read(_findings_file(part))))
    attempt.warn_of(findings.warnings())

    def blocks() -> Iterator[bytes]:
        for part in parts:
            with artifacts.open(_answers_file(part)) as file:
                for block in formats.blocks_in(file):
                    attempt.tick()
                    yield block

    place = Roots(work.plan.roots).resolve(work.output) if work.output else artifacts.place(result_file(job.id))
    try:
        with draft(place, tag=job.id) as (file, finish, commit):
            formats.join(blocks, work.format, file)
            finish()
            replace = work.overwrite or not work.output or _is_ours(place, blocks, work.format)
            attempt.succeed(result, lambda: commit(replace))
    except FileExistsError:
        raise AlreadyExists(
            "OUTPUT_EXISTS", f"{work.output} has appeared meanwhile. Remove it, and resume the job."
        ) from None
    except (PermissionError, NotADirectoryError, IsADirectoryError) as error:
        raise FailedPrecondition(
            "CANNOT_WRITE", f"The worker cannot write {work.output}: {error.strerror or error}."
        ) from None


def _is_ours(place: str, blocks: Any, format: str) -> bool:
    """Whether the file there is this very output: an earlier attempt may have died before it could say so."""
    files, path = file_system(place)
    if not files.isfile(path):
        return False
    ours = _HashingFile()
    formats.join(blocks, format, cast(BinaryIO, ours))
    with files.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest() == ours.sha256.digest()


class _HashingFile:
    """Keeps only the checksum of what is written to it."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        self.write = self.sha256.update
