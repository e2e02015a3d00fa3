# One server: PostgreSQL, the web UI, a code server, and the daemon, beside which runs execute.
# Copy .env.example to .env and fill it in, then:  docker compose up --detach --build
name: notebook-platform

x-platform: &platform
  image: notebook-platform:local
  pull_policy: never
  # Under one name, any container notices a run that died with another, and resumes it.
  hostname: nbp
  user: ${NBP_USER:-1000:1000}
  init: true
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    NBP_PG_HOST: nbp-postgres
    NBP_PG_PORT: "5432"
    DAGSTER_PG_PASSWORD: ${NBP_PG_PASSWORD:?Set NBP_PG_PASSWORD in .env}
  tmpfs: ["/tmp:exec,mode=1777", "/opt/dagster:mode=1777"]
  volumes:
    - ${NBP_PROJECT_FOLDER:?Set NBP_PROJECT_FOLDER in .env}:/project
    - ./dagster.yaml:/opt/dagster/dagster.yaml:ro
    - ./workspace.yaml:/opt/dagster/workspace.yaml:ro
  depends_on:
    nbp-postgres: {condition: service_healthy}
    nbp-code: {condition: service_healthy}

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

  nbp-code:
    <<: *platform
    build: {context: ../.., dockerfile: deployments/Dockerfile}
    command: python -P -m notebook_platform.server.code -h 0.0.0.0 -p 4000 -m notebook_platform.definitions
    # The variables that platform.yaml names with {env: ...}.
    env_file: &secrets [{path: secrets.env, required: false}]
    depends_on:
      nbp-postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, dagster, api, grpc-health-check, -p, "4000"]
      interval: 30s
      start_period: 2m

  nbp-daemon:
    <<: *platform
    command: dagster-daemon run -w /opt/dagster/workspace.yaml
    env_file: *secrets
    # Docker's 64 MB would kill the workers of PyTorch's data loader.
    shm_size: 2gb

  nbp-web:
    <<: *platform
    command: python -P -m notebook_platform.server -h 0.0.0.0 -p 3000 -w /opt/dagster/workspace.yaml
    # The UI has no login, and whoever reaches it can run code. Publish it on loopback only.
    ports: ["127.0.0.1:3000:3000"]

volumes:
  postgres:
