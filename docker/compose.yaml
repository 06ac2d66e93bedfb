# Two replicas on PostgreSQL, behind HTTPS and HTTP/2. docs/deployment.md has the steps.
name: tunarag

x-replica: &replica
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      PACKAGES: ${TUNARAG_PACKAGES:-}
  command: [serve, "${TUNARAG_APP:---demo}", --host, 0.0.0.0]
  environment:
    TUNARAG_API_TOKEN: ${TUNARAG_API_TOKEN:?set it in docker/.env}
    TUNARAG_UI_TOKEN: ${TUNARAG_UI_TOKEN:?set it in docker/.env}
    TUNARAG_DB_PATH: postgresql://tunarag@postgres/tunarag
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    FORWARDED_ALLOW_IPS: "*" # only the proxy can reach it, and the dashboard's cookie must know of HTTPS
  env_file:
    - path: .env # your providers' keys
      required: false
  volumes:
    - ${TUNARAG_APP_DIR:-./app}:/app:ro
  depends_on:
    postgres:
      condition: service_healthy
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s # longer than --shutdown-seconds
  restart: unless-stopped

services:
  replica1: *replica
  replica2: *replica

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: tunarag
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that runs during the first start listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tunarag]
      interval: 2s
      retries: 30
    restart: unless-stopped

  proxy:
    image: nginx:1.28
    ports:
      - ${TUNARAG_LISTEN:-127.0.0.1:8443}:8443
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
      - ./tls:/etc/nginx/tls:ro
    depends_on:
      # It looks the replicas up once, so it restarts with them.
      replica1: { condition: service_healthy, restart: true }
      replica2: { condition: service_healthy, restart: true }
    restart: unless-stopped

volumes:
  database:
