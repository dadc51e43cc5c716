# From the repository's root: docker build -f compose/Dockerfile -t kafkalite .
# KafkaliteContainer builds this through the engine's classic builder, so it uses no BuildKit syntax.

FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
RUN python -m venv /opt/kafkalite
ENV PATH=/opt/kafkalite/bin:$PATH
WORKDIR /src

# The dependencies come first, so that a change to the source does not fetch Spark again.
COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && pip install --no-cache-dir --requirement requirements.txt

COPY setup.py ./
COPY kafkalite kafkalite
COPY zk zk
COPY spark_connector spark_connector
# An install that cannot compile the codec succeeds, and is far slower. Here that is a failure.
RUN touch README.md && pip install --no-cache-dir . && kafkalite --version | grep -F '(compiled codec)'


FROM python:3.11-slim-bookworm
# Java runs ZooKeeper and Spark, whose launcher calls ps. Its package links manuals into man1.
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home kafkalite && install -d -o kafkalite -g kafkalite /data
COPY --from=build /opt/kafkalite /opt/kafkalite
ENV PATH=/opt/kafkalite/bin:$PATH
USER 10001
WORKDIR /data

HEALTHCHECK --interval=5s --timeout=15s --start-period=60s CMD ["kafkalite", "broker", "controller", "--timeout", "5"]
ENTRYPOINT ["kafkalite"]
CMD ["container", "cluster", "--host", "0.0.0.0", "--set", "allow.unauthenticated.network=true"]
