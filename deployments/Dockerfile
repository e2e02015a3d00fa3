# One image for the server, runs, tasks and Spark executors.
# Build it from the repository's root:  docker build -f deployments/Dockerfile -t notebook-platform .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        git git-lfs openssh-client openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group --no-create-home --home-dir /tmp nbp \
    && install -d -o nbp -g nbp /project /opt/dagster

ARG EXTRAS=spark,mlflow,ingest
COPY pyproject.toml requirements.lock README.md /src/
COPY notebook_platform /src/notebook_platform
# pip compiles bytecode, which a read-only container could not do later.
RUN pip install --no-cache-dir --constraint /src/requirements.lock "/src[${EXTRAS}]"
# With Delta's jars in the image, no pod needs the network to start Spark. An archive of
# classes would fit only the file system that it was made on.
ENV NBP_SPARK_CACHE=/opt/spark-cache
ARG DEFAULT_ARTIFACT_REPOSITORY
RUN if pip show --quiet pyspark; then nbp spark prepare --no-archive; fi

ENV DAGSTER_HOME=/opt/dagster NBP_PROJECT=/project HOME=/tmp
USER 1000:1000
WORKDIR /project
EXPOSE 3000
CMD ["nbp", "serve", "--host", "0.0.0.0", "--port", "3000"]
