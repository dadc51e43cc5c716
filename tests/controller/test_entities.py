"""Entities' settings go to ZooKeeper, to every broker and into its directory, and come back in a recovery."""

import asyncio
import json
from dataclasses import replace

import pytest

from kafkalite import KafkaliteError
from kafkalite.api.entities import EntityConfig, entity_parts, entity_path
from kafkalite.controller.entity_store import MAX_ENTITY_BYTES, EntityStore, read_entities
from kafkalite.listeners.auth.users import Users
from kafkalite.metadata.rules.entity_configs import EntityConfigs
from kafkalite.metadata.rules.known_cluster import KnownCluster
from kafkalite.recovery.rules.plan import plan_recovery
from kafkalite_zk.election import transactions
from kafkalite_zk.session import Create, Session
from tests.recovery.test_recovery_plan import BACKUP, CONFIG, FORK, TRUE, report, update

ALICE, APP = entity_path(("users", "alice")), entity_path(("users", "alice"), ("clients", None))


def knowing(history, **configs):
    known = KnownCluster()
    entities = tuple(EntityConfig(f"users/{name}", {"k": value}) for name, value in configs.items())
    known.apply(known.change_for(replace(update(history), entities=entities)))
    return known


@pytest.mark.parametrize("name", [None, "", ".", "..", "<default>", "<empty>", "CN=a b/c*", "%2E", "é\0"])
def test_any_name_is_one_node_and_comes_back(name):
    path = entity_path(("users", name), ("clients", "x"))
    assert (
        path.count("/") == 3 and path.isascii() and entity_parts(path) == (("users", name), ("clients", "x"))
    )


def test_a_watcher_hears_only_what_changed_in_its_type():
    configs, heard = EntityConfigs(), []
    configs.watch("users", heard.append)
    first = [
        EntityConfig(ALICE, {"k": "secret"}),
        EntityConfig(APP, {"k": "1"}),
        EntityConfig("ips/a", {"k": "1"}),
    ]
    configs.apply(configs.news(first))
    configs.apply(configs.news(first[1:2], full=True))
    assert heard == [[ALICE, APP], [ALICE]]
    assert configs.listed() == (first[1],)
    assert "secret" not in repr(first)


def test_a_broker_remembers_only_the_difference():
    known = knowing(BACKUP, alice="1", bob="2")
    entities = (EntityConfig("users/bob", {"k": "2"}), EntityConfig("users/eve", {"k": "3"}))
    change = known.change_for(replace(update(TRUE), entities=entities))
    assert change["entities"] == {"users/alice": {}, "users/eve": {"k": "3"}}
    known.apply(change)
    again = KnownCluster()
    again.apply(json.loads(json.dumps(known.as_change())))
    assert again.entities.listed() == entities


def test_a_recovery_does_not_bring_back_a_user_who_was_removed_after_the_backup():
    plan = plan_recovery([report(0, knowing(TRUE, bob="2"))], knowing(BACKUP, alice="1"), CONFIG)
    assert (plan.entities, plan.warnings) == ((EntityConfig("users/bob", {"k": "2"}),), [])
    plan = plan_recovery([report(0, knowing(TRUE, bob="2"))], knowing(FORK, alice="secret"), CONFIG)
    assert plan.entities == (EntityConfig("users/bob", {"k": "2"}),)
    assert plan.warnings == ["Brokers disagree on these, so check them: users/alice, users/bob"]


def test_the_store_keeps_classic_kafkas_nodes(shared_cluster, fresh_name, caplog, tmp_path):
    (listed := tmp_path / "users").write_text("torn=replaced\nalice=listed\n")

    async def story():
        session = Session(f"{shared_cluster.zookeeper}/{fresh_name}", 10)
        await session.changed.wait()
        await session.ensure(["/config/topics/t"])

        async def write(steps):
            for transaction in transactions(steps):
                await session.commit(transaction)

        store = EntityStore(session, write)
        many = [EntityConfig(f"clients/{n}", {"k": str(n)}) for n in range(1000)]
        await store.save([EntityConfig(APP, {"k": "1"}), EntityConfig(ALICE, {"k": "2"}), *many])
        [node] = await session.read(["/config/users/alice/clients/<default>"])
        assert json.loads(node.data) == {"version": 1, "config": {"k": "1"}}
        assert await store.save([EntityConfig(ALICE, {}), *many]) == [ALICE]
        with pytest.raises(KafkaliteError, match="the limit is"):
            await store.save([EntityConfig(APP, {}), EntityConfig(ALICE, {"k": "x" * MAX_ENTITY_BYTES})])
        await store.save(EntityConfig(each.path, {}) for each in many)
        assert await session.children("/config/clients") == []
        torn = b'{"config":{"k":["secret"]}}'
        await session.commit([Create("/config/clients/torn", torn)])
        assert await read_entities(session) == {APP: {"k": "1"}}
        await session.commit([Create("/config/users/torn", torn)])
        await store.load()
        users = Users(str(listed), store.configs)
        assert (users.secrets_of("torn"), users.secrets_of("alice")) == (({}, None), ({}, "listed"))
        await session.close()

    asyncio.run(story())
    assert "/config/users/torn denies access" in caplog.text
    assert "/config/clients/torn is ignored" in caplog.text and "secret" not in caplog.text
