"""The brake on wrong passwords. Here a failure costs an hour, so whatever has to wait never gets its turn."""

import asyncio
import contextlib

import pytest
import scramp

from kafkalite import AuthenticationError, UnavailableError
from kafkalite.access import guess_brake
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.listeners.auth.logins import Logins
from kafkalite.listeners.auth.sasl import start_mechanism
from kafkalite.metadata.rules.entity_configs import EntityConfigs
from kafkalite.world.tasks import Tasks


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(guess_brake, "FAILURE_COST_S", 3600)
    monkeypatch.setattr(guess_brake, "MAX_WAIT_S", 0.05)
    monkeypatch.setattr(guess_brake, "_LANES", 1 << 20)  # so that two names all but never share one
    (path := tmp_path / "users").write_text("alice=pw\nbob=pw")

    async def with_logins(story):
        await story(Logins(BrokerConfig(sasl_users_file=str(path)), EntityConfigs(), Tasks()))

    return lambda story: asyncio.run(asyncio.wait_for(with_logins(story), 30))


async def log_in(logins, name, user, password, host="here"):
    server = start_mechanism(name, logins, b"k", host)
    if name == "PLAIN":
        await server.step(f"\0{user}\0{password}".encode())
    else:
        client = scramp.ScramClient([name], user, password)
        client.set_server_first((await server.step(client.get_client_first().encode())).decode())
        await server.step(client.get_client_final().encode())
    return server.login.user


@pytest.mark.parametrize("name", ["PLAIN", "SCRAM-SHA-256"])
def test_a_crowd_of_guesses_holds_up_only_new_logins_of_that_user_from_that_host(run, name):
    async def story(logins):
        await logins.by_password("alice", b"pw", "here", "a stub's connection")
        crowd = (log_in(logins, name, "alice", f"guess{n}") for n in range(30))
        outcomes = await asyncio.gather(*crowd, return_exceptions=True)
        checked = [each for each in outcomes if not isinstance(each, UnavailableError)]
        assert len(checked) == guess_brake.FREE_FAILURES + 1

        with pytest.raises(UnavailableError):  # or its quick answer would give the password away
            await log_in(logins, name, "alice", "pw")
        assert await log_in(logins, name, "bob", "pw") == "bob"
        assert await log_in(logins, name, "alice", "pw", "elsewhere") == "alice"
        assert await logins.by_password("alice", b"pw", "here", "a stub's connection")
        for error in (AuthenticationError, UnavailableError):
            with pytest.raises(error):
                await logins.by_password("alice", b"guess", "here", "a stub's connection")

    run(story)


def test_only_so_many_guesses_are_kept_waiting(run, monkeypatch):
    monkeypatch.setattr(guess_brake, "MAX_WAIT_S", 3600)

    async def story(logins):
        crowd = [asyncio.create_task(log_in(logins, "PLAIN", "alice", "guess")) for _ in range(200)]
        await asyncio.wait(crowd[-1:])
        assert sum(not each.done() for each in crowd) == guess_brake.MAX_SLOWED
        assert await log_in(logins, "PLAIN", "bob", "pw") == "bob"
        for each in crowd:
            each.cancel()
        await asyncio.gather(*crowd, return_exceptions=True)

    run(story)


def test_a_few_wrong_passwords_and_any_number_of_right_ones_wait_for_nothing(run):
    async def story(logins):
        for _ in range(guess_brake.FREE_FAILURES):
            with contextlib.suppress(AuthenticationError):
                await log_in(logins, "PLAIN", "alice", "mistyped")
        assert set(await asyncio.gather(*(log_in(logins, "PLAIN", "alice", "pw") for _ in range(200)))) == {
            "alice"
        }

    run(story)
