"""The local ZooKeeper: finding Java, its log, its old files and its class-data archive."""

import fcntl
import os
import subprocess
import sys

import pytest

from kafkalite import Cluster, StartError
from kafkalite_zk import local
from kafkalite_zk.class_archive import ClassArchive
from tests.support.waiting import eventually


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """With the stub on PATH, and no JDK."""
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(local, "_MACOS_STUB", program(tmp_path / "bin/java", "exit 1"))
    monkeypatch.setattr(local, "_MACOS_JAVA_HOME", program(tmp_path / "java_home", "exit 1"))
    monkeypatch.setattr(local, "_HOMEBREW_FOLDERS", [tmp_path / "opt"])
    return tmp_path


def test_the_java_that_every_mac_has_is_not_taken_for_a_jdk(mac):
    with pytest.raises(local.NotInstalled, match="brew install"):
        local.find_java()

    brewed = program(mac / "opt/openjdk@21/bin/java", "")
    assert local.find_java() == brewed

    registered = program(mac / "jdk/bin/java", "")
    program(mac / "java_home", f"echo {mac}/jdk")
    assert local.find_java() == registered


def test_a_zookeeper_that_cannot_start_says_why(tmp_path):
    (files := tmp_path / "zookeeper/data/version-2").mkdir(parents=True)
    (files / "snapshot.1").write_bytes(b"damaged")
    (files / "log.1").write_bytes(b"damaged, and long enough for a header")

    with pytest.raises(StartError, match=r"(?s)ZooKeeper exited.*java\.io\.IOException"):
        Cluster(1, data_dir=tmp_path)


def test_old_snapshots_are_purged(tmp_path):
    with Cluster(1, data_dir=tmp_path) as cluster:
        files, seen = tmp_path / "zookeeper/data/version-2", set()
        for number in range(4):
            cluster.create_topic(f"topic-{number}", 1)
            seen.update(files.glob("snapshot.*"))
            cluster.local_zookeeper.restart()
            cluster.heal()

        eventually(lambda: not all(snapshot.exists() for snapshot in seen))
        assert [cluster.leader(f"topic-{number}", 0) for number in range(4)] == [0] * 4


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/kafkalite"


@pytest.mark.long
def test_the_second_cluster_leaves_an_archive_that_java_uses_unless_it_is_damaged(cache):
    Cluster(1).close()
    assert not list(cache.glob("*.jsa"))
    Cluster(1).close()
    [archive] = cache.glob("*.jsa")

    with Cluster(1) as cluster:
        java, *options, main, _ = local.server_command(cluster.data_dir / "other", 1, sync=False)
    loaded = subprocess.run([java, *options, "-Xlog:class+load", main], capture_output=True, text=True)
    assert f"{main} source: shared objects file" in loaded.stdout

    archive.chmod(0o600)
    with archive.open("r+b") as file:
        file.seek(1 << 20)
        file.write(bytes(8 << 20))
    Cluster(1).close()
    os.truncate(archive, 1 << 20)
    Cluster(1).close()
    assert archive.stat().st_size > 1 << 20


def close_twice(archive, directory):
    for _ in range(2):
        (directory / "classes.txt").write_text("java/lang/Object\n")
        archive.make(directory)


@pytest.fixture
def java(tmp_path):
    """It writes the archive that it is asked for."""
    return program(tmp_path / "java", 'for last; do :; done; echo classes > "${last#*=}"')


def test_another_jvm_has_its_own_archive_and_few_are_kept(cache, java, tmp_path):
    for version in range(6):
        os.utime(java, (version, version))
        archive = ClassArchive(java, [], [])
        assert "DumpLoadedClassList" in archive.server_options()[0]
        close_twice(archive, tmp_path)
        assert "SharedArchiveFile" in archive.server_options()[0]

    assert len(list(cache.glob("*.jsa"))) == 4


def test_a_jvm_that_can_make_no_archive_is_asked_once(cache, tmp_path):
    archive = ClassArchive(program(tmp_path / "java", f"echo >> {tmp_path}/runs; exit 1"), [], [])
    close_twice(archive, tmp_path)
    close_twice(archive, tmp_path)

    assert "SharedArchiveFile" not in str(archive.server_options())
    assert (tmp_path / "runs").read_text() == "\n"


def test_only_one_cluster_at_a_time_makes_an_archive_and_the_others_do_not_wait(cache, java, tmp_path):
    cache.mkdir(parents=True, mode=0o700)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        close_twice(ClassArchive(java, [], []), tmp_path)

    assert [path.name for path in cache.iterdir()] == ["lock"]


@pytest.mark.parametrize("flaw", ["others can write", "cannot be made"])
def test_a_cache_that_is_unsafe_or_unusable_is_left_alone(cache, java, tmp_path, flaw):
    if flaw == "others can write":
        cache.mkdir(parents=True)
        cache.chmod(0o777)
    else:
        cache.parent.touch()
    archive = ClassArchive(java, [], [])
    close_twice(archive, tmp_path)

    assert archive.server_options() == []
    assert not list(tmp_path.rglob("*.jsa"))
