# `make .env` draws the three secrets. docs/deployment.md has the rest.
name: netkiln

x-netkiln: &netkiln
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  volumes: ["artifacts:/var/lib/netkiln/artifacts"]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-stores: &stores
  NETKILN_DATABASE_URL: postgresql://netkiln:${POSTGRES_PASSWORD:?run make .env}@postgres/netkiln
  NETKILN_BROKER_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis

services:
  service:
    <<: *netkiln
    build: {context: ., target: service}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    environment:
      <<: *stores
      NETKILN_BOOTSTRAP_KEY: ${NETKILN_API_KEY:?run make .env}
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8080), 3)"]
      interval: 10s
      start_period: 30s
  worker:
    <<: *netkiln
    build:
      context: .
      target: worker
      args: [PIP_EXTRA_INDEX_URL]
    environment: *stores
    healthcheck:
      test: [CMD-SHELL, "find /var/lib/netkiln/worker-alive -mmin -2 | grep -q ."]
      interval: 20s
      start_period: 60s
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: netkiln
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, netkiln]
      interval: 5s
  redis:  # It holds only job ids, which are sent again if it loses them.
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run make .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

volumes:
  artifacts:
  database:
