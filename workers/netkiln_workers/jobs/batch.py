"""A batch prediction job. A large one cuts its input into shards, waits for them, and joins their answers."""

import hashlib
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, BinaryIO, cast

from netkiln.data.column_names import find_column, match_name
from netkiln.data.streams import Block
from netkiln.errors import AlreadyExists, FailedPrecondition, InvalidInput, listing
from netkiln.machine import cpu_count
from netkiln.store.files import draft, file_system
from netkiln.store.history import job_folder
from netkiln.store.jobs import result_file
from netkiln.store.roots import Roots
from netkiln.v1.jobs_pb2 import BatchPrediction, CreateJobRequest, Job, JobResult, Piece
from netkiln_workers.attempt import Attempt
from netkiln_workers.batch import formats
from netkiln_workers.batch.answers import Answerer, Columns
from netkiln_workers.batch.shards import Input

# What a crash may cost, against about 0.2 s to start a shard.
SHARD_S = 8


def predict_batch(attempt: Attempt, job: Job) -> None:
    work = job.batch
    if not (parts := [] if job.parent else attempt.patiently(lambda: attempt.store.jobs.parts(job.id))):
        answerer = Answerer(attempt, work, threads=1)
        source = Input(attempt, work, answerer.manifest)
        shards = [list(work.plan.pieces)] if job.parent else _shards(source, answerer, work)
        if len(shards) > 1:
            requests = [_shard_request(work, pieces) for pieces in shards]
            return attempt.patiently(lambda: attempt.lease.hand_over(requests, f"Cut into {len(shards):,} shards."))
        job.result.CopyFrom(_answer_shard(attempt, job, answerer, source.blocks(shards[0] if shards else [])))
        if job.parent:
            return attempt.succeed(job.result)
    return _finish(attempt, job, parts or [job])


def _shards(source: Input, answerer: Answerer, work: BatchPrediction) -> list[list[Piece]]:
    """The first rows show whether the input fits the model at all, and how long a row takes."""
    pieces = source.pieces()
    if answerer.manifest.HasField("series"):
        if len(pieces) > 1:
            raise InvalidInput("BAD_DATA", "A forecast is made from one file.")
        return [pieces]
    with closing(cast(Any, source.blocks(pieces))) as blocks:
        first: Block | None = next(blocks, None)
    if not first or not len(first.table):
        return source.cut(pieces, 1) if len(pieces) > 1 or not first else [pieces]
    rows = min(len(first.table), 32 if answerer.manifest.state_shape or answerer.manifest.medium else 1024)
    trial = first._replace(table=first.table.rows(0, rows), records=first.records and first.records[:rows])
    start = time.monotonic()
    _row_columns(answerer, work, trial)
    rows_a_shard = work.shard_rows or SHARD_S * cpu_count() * rows / (time.monotonic() - start)
    return source.cut(pieces, rows_a_shard * first.end / len(first.table))


def _shard_request(work: BatchPrediction, pieces: Sequence[Piece]) -> CreateJobRequest:
    request = CreateJobRequest(batch=work)
    request.batch.plan.pieces.extend(pieces)
    return request


def _row_columns(answerer: Answerer, work: BatchPrediction, block: Block) -> Columns:
    table, answers = block.table, answerer.answer(block)
    wanted = table.names if "*" in work.keep or table.names == ["path"] else work.keep
    kept: Columns = {}
    for name in (find_column(one, table.names, table.name, "keep") for one in wanted):
        kept[name] = (
            [row.get(name if name in row else match_name(name, list(row))) for row in block.records]
            if block.records
            else table.column(name)
        )
    if both := kept.keys() & {*answers, "probabilities"}:
        raise InvalidInput("BAD_SPEC", f"The output has its own {listing(both)}, so that column cannot be kept.")
    return kept | answers


def _answer_shard(attempt: Attempt, job: Job, answerer: Answerer, blocks: Iterable[Block]) -> JobResult:
    """Each thread takes whole blocks, which scales better than sharing each of onnxruntime's runs."""

    def answer(block: Block) -> tuple[bytes, Any]:
        columns = _row_columns(answerer, job.batch, block)
        return formats.encode(columns, job.batch.format), columns["error"]

    def write(done: Future[tuple[bytes, Any]]) -> None:
        content, errors = done.result()
        file.write(content)
        result.rows += len(errors)
        result.bad_rows += len(errors) - errors.null_count
        result.first_error = result.first_error or next(iter(errors.drop_null()[:1].to_pylist()), "")

    result, threads, pending = JobResult(), cpu_count(), deque[Future[tuple[bytes, Any]]]()
    with attempt.store.artifacts.create(_answers_file(job)) as file, ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append(pool.submit(answer, block))
            if len(pending) > threads - (threads == 1):
                write(pending.popleft())
        for done in pending:
            write(done)
    return result


def _answers_file(job: Job) -> str:
    return f"{job_folder(job.id)}/answers"


def _finish(attempt: Attempt, job: Job, parts: Sequence[Job]) -> None:
    work, artifacts = job.batch, attempt.store.artifacts
    name, _, version = work.model.partition(":")
    result = JobResult(model=name, version=int(version), output=work.output)
    result.rows, result.bad_rows = (sum(getattr(part.result, key) for part in parts) for key in ("rows", "bad_rows"))
    result.first_error = next(filter(None, (part.result.first_error for part in parts)), "")
    if result.bad_rows > work.max_bad_share * result.rows:
        raise FailedPrecondition(
            "TOO_MANY_BAD_ROWS",
            f"{result.bad_rows:,} of {result.rows:,} rows are bad, which is more than max_bad_share "
            f"({work.max_bad_share:g}). The first: {result.first_error}",
        )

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
    """An earlier attempt may have died between making the file appear and saying so."""
    files, path = file_system(place)
    if not files.isfile(path):
        return False
    formats.join(blocks, format, cast(BinaryIO, ours := _Digest()))
    with files.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest() == ours.sum.digest()


class _Digest:
    def __init__(self) -> None:
        self.sum = hashlib.sha256()
        self.write = self.sum.update
