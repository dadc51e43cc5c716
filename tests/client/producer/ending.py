"""A program whose producer is never closed: `python ending.py SERVERS TOPIC WAY [ARGUMENT]`."""

import asyncio
import atexit
import concurrent.futures
import multiprocessing
import os
import signal
import sys
import threading
import time

from kafkalite import Producer, aio

SERVERS, TOPIC = sys.argv[1:3]
SETTINGS = {"linger_ms": 60_000}  # so nothing leaves before the end


def send(*_):
    producer = Producer(SERVERS, **SETTINGS)
    for number in range(3):
        producer.send(TOPIC, b"%d" % number)
    return producer


def send_and_raise():
    send()
    raise ZeroDivisionError


async def send_awaited():
    producer = aio.Producer(SERVERS, **SETTINGS)
    for number in range(3):
        await producer.send(TOPIC, b"%d" % number)


def send_from_asyncio():
    asyncio.run(send_awaited())


def send_after_the_main_thread():
    threading.Thread(target=lambda: (threading.main_thread().join(), send())).start()


def send_from_a_daemon_thread():
    sent = threading.Event()
    threading.Thread(target=lambda: (send(), sent.set(), time.sleep(60)), daemon=True).start()
    sent.wait()


def process(method, work="send"):
    worker = multiprocessing.get_context(method).Process(target=globals()[work])
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)


def pool(method):
    with multiprocessing.get_context(method).Pool(1) as workers:
        workers.apply(send_quietly)


def send_quietly():
    send()


def executor(method):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as workers:
        workers.submit(send_quietly).result()


def raw_fork():
    if not os.fork():
        send()
        os._exit(0)
    os.wait()


def exit_handler():
    atexit.register(send)


def with_unfinished_output():
    atexit.register(print, "handled")
    sys.unflushed = open(os.dup(1), "w")  # noqa: SIM115 - only Python's exit closes it
    sys.unflushed.write("buffered\n")
    send()


def signalled(name, work="send"):
    globals()[work]()
    os.kill(os.getpid(), getattr(signal, name))
    time.sleep(60)


def signalled_while_sending():
    producer = Producer(SERVERS)
    for number in range(10**9):
        producer.send(TOPIC, b"%d" % number)
        os.write(1, b".")
        if number == 100:
            os.kill(os.getpid(), signal.SIGTERM)


def own_handler():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    signalled("SIGTERM")


def terminating_its_children():
    producer = send()
    for _ in range(20):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        child.start()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM
    producer.close()


def closing_in_a_daemon_thread():
    producer, is_closing = Producer(SERVERS, **SETTINGS), threading.Event()

    def send_the_rest(*_):
        is_closing.set()
        threading.main_thread().join()
        producer.send(TOPIC, b"1")
        producer.send(TOPIC, b"2")

    producer.send(TOPIC, b"0", on_delivery=send_the_rest)
    threading.Thread(target=producer.close, daemon=True).start()
    is_closing.wait()


if __name__ == "__main__":
    globals()[sys.argv[3]](*sys.argv[4:])
