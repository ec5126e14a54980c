# The portal, Dagster's code server and each run use this image. Engines use vLLM's own.
# From the repository's root: docker build -f deploy/Dockerfile -t IMAGE .
FROM python:3.11-slim-bookworm

# Quantising compiles Triton's kernels, and ECR's passwords need renewing.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git g++ amazon-ecr-credential-helper \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 2000 --create-home paddock

COPY . /tmp/source
RUN pip install --no-cache-dir --constraint /tmp/source/constraints.txt /tmp/source && rm -rf /tmp/source

# A number, so that Kubernetes can tell that it is not root.
USER 2000
WORKDIR /home/paddock
ENV PADDOCK_SETTINGS=/etc/paddock/paddock.toml PADDOCK_HOME=/home/paddock/home
CMD ["paddock", "portal", "--host", "0.0.0.0"]
