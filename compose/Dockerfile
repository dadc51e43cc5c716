# From the repository's root: docker build -f compose/Dockerfile -t kafkalite .
# KafkaliteContainer builds this through the engine's classic builder, so it uses no BuildKit syntax.

# Any Debian or Ubuntu image with Python 3.11 or later, and its headers.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /src

# The build's tools come first, so that a change to the source does not fetch them again.
COPY pyproject.toml ./
RUN python -m venv /opt/build \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'], sep='\n')" > requirements.txt \
    && /opt/build/bin/pip install --no-cache-dir --requirement requirements.txt

COPY setup.py ./
COPY kafkalite kafkalite
COPY zk zk
COPY spark_connector spark_connector
RUN touch README.md && /opt/build/bin/pip wheel --no-build-isolation --no-deps --wheel-dir dist .

# The extras, such as spark, with commas between. The schema registry always gets its own.
ARG EXTRAS=
# An install that cannot compile the codec succeeds, and is far slower. Here that is a failure.
RUN python -m venv /opt/kafkalite \
    && /opt/kafkalite/bin/pip install --no-cache-dir "$(echo dist/*.whl)[protobuf${EXTRAS:+,$EXTRAS}]" \
    && /opt/kafkalite/bin/kafkalite --version | grep -F '(compiled codec)'


FROM ${BASE_IMAGE}
# Java runs ZooKeeper, and Spark, whose launcher calls ps. Its package links manuals into man1.
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*
# Compose files for Kafka's own images keep their logs in /var/lib/kafka/data.
RUN useradd --uid 10001 --create-home kafkalite && install -d -o kafkalite -g kafkalite /data /var/lib/kafka/data
COPY --from=build /opt/kafkalite /opt/kafkalite
ENV PATH=/opt/kafkalite/bin:$PATH
USER 10001
WORKDIR /data

HEALTHCHECK --interval=5s --timeout=15s --start-period=60s CMD ["kafkalite", "broker", "controller", "--timeout", "5"]
ENTRYPOINT ["kafkalite"]
CMD ["container", "cluster", "--host", "0.0.0.0", "--set", "allow.unauthenticated.network=true"]
