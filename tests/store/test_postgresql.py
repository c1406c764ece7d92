from sqlalchemy import text

from netkiln_core.store import Store
from netkiln_core.store.database import Database
from netkiln_core.system.settings import Settings
from tests.support.checks import refused
from tests.support.postgresql import execute, pgbouncer, replicated_postgresql


def test_processes_can_share_a_session_behind_pgbouncer(tmp_path, postgresql_url):
    show_timeout = "SHOW idle_in_transaction_session_timeout"
    with pgbouncer(postgresql_url) as url:
        stores = [Store(Settings(home=tmp_path, database_url=url, artifacts_url="")) for _ in range(2)]
        stores[0].database.migrate()
        for store in stores * 8:  # By default psycopg prepares a statement at its sixth use.
            assert store.keys.snapshot() == {}
        assert execute(url, show_timeout) == [("0",)]
        with stores[0].database.write() as connection:
            assert connection.execute(text(show_timeout)).scalar_one() == "15s"


def test_a_demoted_primary_is_unavailable_and_then_left_for_the_new_one():
    def insert(number):
        with database.write() as connection:
            connection.execute(text(f"INSERT INTO numbers VALUES ({number})"))

    with replicated_postgresql() as pair:
        database = Database(pair.url)
        execute(f"{pair.primary.url}/postgres", "CREATE TABLE numbers (number int)")
        insert(1)
        pair.refuse_writes()
        for _ in range(2):  # On the open connection, and then on a new one.
            with refused("DATABASE_UNAVAILABLE"):
                insert(2)
        pair.promote_standby()
        insert(3)
        assert execute(f"{pair.primary.url}/postgres", "SELECT * FROM numbers") == [(1,), (3,)]
        database.engine.dispose()
