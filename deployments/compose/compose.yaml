# One machine: PostgreSQL, and `nbp serve`, beside which runs execute.
# Copy .env.example to .env and fill it in, then:  docker compose up --detach --build
name: notebook-platform

services:
  nbp-postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_DB: dagster
      POSTGRES_PASSWORD: ${NBP_PG_PASSWORD:?Set NBP_PG_PASSWORD in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dagster]
      interval: 5s
      retries: 24

  nbp:
    image: notebook-platform:local
    pull_policy: never
    build: {context: ../.., dockerfile: deployments/Dockerfile}
    command: [nbp, serve, --host, 0.0.0.0, --port, "3000"]
    # The server speaks plain HTTP, so only a TLS proxy on this machine should publish it further.
    ports: ["127.0.0.1:3000:3000"]
    # Under the same name, a new container also ends the runs of `nbp run` that died with the last.
    hostname: nbp
    user: ${NBP_USER:-1000:1000}
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Docker's 64 MB would kill the workers of PyTorch's data loader.
    shm_size: 2gb
    environment:
      NBP_PG_HOST: nbp-postgres
      NBP_PG_PORT: "5432"
      DAGSTER_PG_PASSWORD: ${NBP_PG_PASSWORD:?Set NBP_PG_PASSWORD in .env}
    # The variables that platform.yaml names with {env: ...}, and NBP_TOKEN if you choose it.
    env_file: [{path: secrets.env, required: false}]
    tmpfs: ["/tmp:exec,mode=1777", "/opt/dagster:mode=1777"]
    volumes:
      - ${NBP_PROJECT_FOLDER:?Set NBP_PROJECT_FOLDER in .env}:/project
      - ./dagster.yaml:/opt/dagster/dagster.yaml:ro
    depends_on:
      nbp-postgres: {condition: service_healthy}
    # Not /healthz, which fails while the project is broken: some proxies drop an unhealthy container.
    healthcheck:
      test: [CMD, python, -I, -c, "import socket; socket.create_connection(('127.0.0.1', 3000))"]
      interval: 30s
      start_period: 2m

volumes:
  postgres:
