#!/usr/bin/env python3
"""Sends a crowd of shoppers to the demo shop. Each one queues as it is told to, buys one item, and leaves."""
import argparse
import asyncio
import collections
import contextlib
import dataclasses
import json
import sys
from typing import AsyncIterator
from urllib.parse import urlsplit


@dataclasses.dataclass
class Answer:
    status: int
    headers: dict[str, str]  # by lower-case name
    cookies: dict[str, str]
    body: bytes

    @property
    def retry_after(self) -> float | None:
        """The seconds to wait, or None if waiting does not help. A waiting room's JSON has the exact figure."""
        if "retry-after" not in self.headers:
            return None
        return float(json.loads(self.body)["retry_after"] if self.is_from_room else self.headers["retry-after"])

    @property
    def is_from_room(self) -> bool:
        return "penstock-room" in self.headers


async def read_answer(reader: asyncio.StreamReader) -> Answer:
    status_line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
    headers, cookies = {}, {}
    for line in lines:
        name, _, value = line.partition(": ")
        headers[name.lower()] = value
        if name.lower() == "set-cookie":
            name, _, value = value.partition(";")[0].partition("=")
            cookies[name] = value
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    return Answer(int(status_line.split()[1]), headers, cookies, body)


class Balancer:
    """Spreads requests over a few connections to each gateway, and passes over a gateway that is down."""
    CONNECTIONS_EACH = 8
    ATTEMPTS = 50

    def __init__(self) -> None:
        self.requests: asyncio.Queue[tuple[bytes, asyncio.Future[Answer]]] = asyncio.Queue()

    async def send(self, request: str) -> Answer:
        for _ in range(self.ATTEMPTS):
            answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
            self.requests.put_nowait((request.encode(), answer))
            with contextlib.suppress(ConnectionError):
                return await answer
        raise ConnectionError("no gateway answers")

    async def keep_connection(self, host: str, port: int) -> None:
        writer = None
        try:
            while True:
                request, answer = await self.requests.get()
                try:
                    if not writer:
                        reader, writer = await asyncio.open_connection(host, port)
                    writer.write(request)
                    received = await read_answer(reader)
                    if not answer.cancelled():
                        answer.set_result(received)
                except (OSError, asyncio.IncompleteReadError):
                    if not answer.cancelled():
                        answer.set_exception(ConnectionError())
                    if writer:
                        writer.close()
                    writer = None
                    await asyncio.sleep(0.1)
        finally:
            if writer:
                writer.close()


@contextlib.asynccontextmanager
async def balancer_for(urls: list[str]) -> AsyncIterator[Balancer]:
    balancer = Balancer()
    tasks = [asyncio.create_task(balancer.keep_connection(url.hostname or "", url.port or 80))
             for url in list(map(urlsplit, urls)) * Balancer.CONNECTIONS_EACH]
    try:
        yield balancer
    finally:
        for task in tasks:
            task.cancel()


class Shopper:
    """It keeps cookies as a browser does. Its name is in each request's query, for the shop's log."""
    seconds_on_a_page = 1.0

    def __init__(self, balancer: Balancer, item: str, name: str) -> None:
        self.balancer, self.item, self.name = balancer, item, name
        self.headers = {"Host": "shop", "Content-Length": "0"}
        self.cookies: dict[str, str] = {}

    async def ask(self, method: str, path: str) -> Answer:
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies.items() if value)
        answer = await self.balancer.send(
            f"{method} {path}?shopper={self.name} HTTP/1.1\r\n{headers}Cookie: {cookies}\r\n\r\n")
        self.cookies.update(answer.cookies)
        return answer

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def insist(self, method: str, path: str) -> Answer:
        """Asks until it is let through, or waiting does not help."""
        while (seconds := (answer := await self.ask(method, path)).retry_after) is not None:
            await self.wait(seconds)
        return answer

    async def buy(self) -> str:
        """From inside the shop. Returns how it ended."""
        for method, path in ("POST", f"/cart/{self.item}"), ("GET", "/checkout"), ("POST", f"/buy/{self.item}"):
            await asyncio.sleep(self.seconds_on_a_page)
            answer = await self.insist(method, path)
            if answer.status >= 400:
                break
        await self.insist("POST", "/checkout/leave")
        return "bought one" if answer.status < 400 else "got in, but bought nothing"

    async def visit(self) -> str:
        """Returns how it ended."""
        answer = await self.insist("GET", f"/sale/{self.item}")
        if answer.status == 200:
            return await self.buy()
        if answer.is_from_room:
            return f"were told in line: {answer.headers['penstock-room']}"
        return f"were turned away with status {answer.status}"


async def send_crowd(urls: list[str], item: str, size: int) -> None:
    async with balancer_for(urls) as balancer:
        visits = [asyncio.create_task(Shopper(balancer, item, str(number)).visit()) for number in range(size)]
        waiting, shown = set(visits), ""
        while waiting:
            _, waiting = await asyncio.wait(waiting, timeout=2)
            endings = collections.Counter(visit.result() if visit.done() else "are in line or shopping"
                                          for visit in visits)
            news = "; ".join(f"{count} {ending}" for ending, count in sorted(endings.items()))
            if news != shown:
                print(news, flush=True)
            shown = news


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", type=int, help="how many shoppers")
    parser.add_argument("item", help="what they want: teapot, kettle or lamp")
    parser.add_argument("urls", nargs="+", metavar="url", help="a gateway, such as http://127.0.0.1:8080")
    arguments = parser.parse_args()
    if not all(url.startswith("http://") for url in arguments.urls):
        parser.error("each url must start with http://")
    try:
        asyncio.run(send_crowd(arguments.urls, arguments.item, arguments.size))
    except ConnectionError as error:
        sys.exit(f"{parser.prog}: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
