# Both stages share one base, because the environment refers to its interpreter by path.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements.txt ./
RUN python3 -m venv /opt/auditor \
    && /opt/auditor/bin/pip install --no-deps --only-binary :all: --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY docs docs
COPY auditor auditor
RUN /opt/auditor/bin/pip install --no-deps . \
    && /opt/auditor/bin/pip check \
    && /opt/auditor/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
LABEL org.opencontainers.image.title="cassandra-auditor" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/auditor /opt/auditor
# A new Docker volume takes the owner of the folder that it covers.
RUN install --directory --owner 10001 --group 10001 /var/lib/cassandra-auditor
ENV PATH=/opt/auditor/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 10001:10001
EXPOSE 10142
ENTRYPOINT ["cassandra-auditor"]
CMD ["serve", "--listen", "0.0.0.0:10142"]
