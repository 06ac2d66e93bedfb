#!/bin/sh
# Writes what compose.yaml needs and has no default for: secrets, and a self-signed certificate for a host
# name (default: localhost). It keeps any that exist.
set -eu
cd "$(dirname "$0")"
host=${1:-localhost}
mkdir -p app
umask 077

if [ ! -e .env ]; then
  for name in TUNARAG_API_TOKEN TUNARAG_UI_TOKEN POSTGRES_PASSWORD; do
    secret=$(openssl rand -hex 24)
    echo "$name=$secret"
  done >.env
fi

if [ ! -e tls/cert.pem ]; then
  mkdir -p tls
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj "/CN=$host" \
    -addext "subjectAltName=DNS:$host,IP:127.0.0.1" -keyout tls/key.pem -out tls/cert.pem
fi
