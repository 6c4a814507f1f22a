# One server: INFERD_API_KEY=... docker compose -f deploy/compose.yaml up
name: inferd
services:
  inferd:
    build: ..
    command: [serve, --demo]
    environment:
      INFERD_API_KEY: ${INFERD_API_KEY:?choose a key}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - data:/data
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 70s # a request may take 60
volumes:
  data:
