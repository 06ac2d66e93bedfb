name: Image

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  smoke-test:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build
        run: docker build -f docker/Dockerfile -t tunarag .
      - name: One container serves the demo, and not as root
        run: |
          docker run --detach --name demo --publish 127.0.0.1:8080:8080 tunarag
          timeout 120 sh -c 'until docker ps --quiet --filter name=demo --filter health=healthy | grep -q .; do sleep 1; done'
          test "$(docker exec demo id -u)" != 0
          TUNARAG_API_TOKEN=$(docker exec demo cat /data/api-token) docker/smoke-test.sh http://127.0.0.1:8080
      - name: Two replicas serve it over HTTP/2, and one is enough
        working-directory: docker
        run: |
          ./setup.sh
          docker compose up --build --wait
          TUNARAG_API_TOKEN=$(sed -n 's/^TUNARAG_API_TOKEN=//p' .env)
          export TUNARAG_API_TOKEN CURL_CA_BUNDLE=tls/cert.pem
          ./smoke-test.sh https://localhost:8443
          test "$(curl -s -o /dev/null -w '%{http_version}' https://localhost:8443/healthz)" = 2
          docker compose kill replica1
          ./smoke-test.sh https://localhost:8443
      - name: Logs
        if: failure()
        run: docker logs demo; docker compose -f docker/compose.yaml logs
