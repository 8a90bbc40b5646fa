#!/usr/bin/env bash
# Starts a throwaway PostgreSQL on loopback, uses it, and removes it. The server is the one that
# `pg_config` on the PATH belongs to.
#
#   postgres.sh [CARGO_FLAG...] [-- FILTER...]  runs the test suite, directly and then through PgBouncer
#   postgres.sh run COMMAND...                  runs a command with the server's URL in $WHEELWORK_POSTGRES
#
# For the tests:
#   postgres.sh crash | start [KB]              kills the server, or starts it with a file size limit
#   postgres.sh start-standby | stop-standby    the first prints the standby's port
set -euo pipefail

script=$(realpath "$0")

require_programs() {
    for program; do
        if ! command -v "$program" >/dev/null; then
            echo "postgres.sh: the program '$program' is missing" >&2
            exit 127
        fi
    done
}

require_programs pg_config
# Debian keeps the server's programs, and PgBouncer, off a user's PATH.
PATH=$(pg_config --bindir):$PATH:/usr/sbin

# Neither server will run as root.
run_as_owner() {
    if ((EUID == 0)); then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

# Takes the data directory's name, and a file size limit.
start_server() {
    (
        ulimit -f "${2:-unlimited}"
        run_as_owner pg_ctl start --silent --wait -D "$WHEELWORK_CLUSTER/$1" -l "$WHEELWORK_CLUSTER/$1.log"
    )
}

kill_server() {
    run_as_owner pg_ctl stop --silent --wait -m immediate -D "$WHEELWORK_CLUSTER/$1"
}

clean_up() {
    if [[ -s $WHEELWORK_CLUSTER/pgbouncer.pid ]]; then kill "$(<"$WHEELWORK_CLUSTER/pgbouncer.pid")" || true; fi
    for server in standby primary; do
        if [[ -e $WHEELWORK_CLUSTER/$server/postmaster.pid ]]; then kill_server $server || true; fi
    done
    rm -rf "$WHEELWORK_CLUSTER"
}

# Below the range that the kernel hands to outgoing connections, which could take it during a restart.
find_free_port() {
    local sockets port
    sockets=$(ss -Htan)
    while port=$((20000 + RANDOM % 10000)); [[ $sockets == *":$port "* ]]; do :; done
    echo "$port"
}

# Takes the files' name, the subject, and further arguments of `openssl req`.
create_certificate() {
    openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
        -keyout "$WHEELWORK_CLUSTER/$1.key" -out "$WHEELWORK_CLUSTER/$1.crt" -subj "/CN=$2" "${@:3}" 2>/dev/null
}

create_certificates() {
    local signed=(-CA "$WHEELWORK_CLUSTER/authority.crt" -CAkey "$WHEELWORK_CLUSTER/authority.key")
    create_certificate authority authority -addext basicConstraints=critical,CA:TRUE
    create_certificate other-authority other-authority -addext basicConstraints=critical,CA:TRUE
    create_certificate server localhost "${signed[@]}" -addext subjectAltName=DNS:localhost
    create_certificate client certified "${signed[@]}" -addext extendedKeyUsage=clientAuth
}

create_primary() {
    require_programs initdb pg_ctl openssl ss
    WHEELWORK_CLUSTER=$(mktemp -d)
    export WHEELWORK_CLUSTER
    trap clean_up EXIT
    local directory=$WHEELWORK_CLUSTER
    password=$(openssl rand -hex 12)
    echo "$password" >"$directory/password"
    create_certificates
    if ((EUID == 0)); then chown -R nobody "$directory"; fi

    run_as_owner initdb -D "$directory/primary" -U wheelwork --pwfile "$directory/password" -A scram-sha-256 \
        -E UTF8 --no-locale --no-sync >/dev/null
    port=$(find_free_port)
    cat >>"$directory/primary/postgresql.conf" <<EOT
listen_addresses = '127.0.0.1'
port = $port
unix_socket_directories = ''
ssl = on
ssl_cert_file = '$directory/server.crt'
ssl_key_file = '$directory/server.key'
ssl_ca_file = '$directory/authority.crt'
EOT
    cat >"$directory/primary/pg_hba.conf" <<EOT
hostssl all certified 127.0.0.1/32 cert
host all certified 127.0.0.1/32 reject
host all all 127.0.0.1/32 scram-sha-256
host replication all 127.0.0.1/32 scram-sha-256
EOT
    start_server primary
    export WHEELWORK_POSTGRES=postgres://wheelwork:$password@127.0.0.1:$port/postgres
}

start_pgbouncer() {
    local directory=$WHEELWORK_CLUSTER pooler_port
    pooler_port=$(find_free_port)
    echo "\"wheelwork\" \"$password\"" >"$directory/users"
    # Resetting after every transaction exposes anything that is left in a session.
    cat >"$directory/pgbouncer.ini" <<EOT
[databases]
* = host=127.0.0.1 port=$port
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $pooler_port
unix_socket_dir =
auth_type = scram-sha-256
auth_file = $directory/users
pool_mode = transaction
server_reset_query_always = 1
server_login_retry = 1
server_tls_sslmode = disable
logfile = $directory/pgbouncer.log
pidfile = $directory/pgbouncer.pid
EOT
    run_as_owner pgbouncer --quiet --daemon "$directory/pgbouncer.ini"
    export WHEELWORK_PGBOUNCER=postgres://wheelwork:$password@127.0.0.1:$pooler_port/postgres
}

start_standby() {
    require_programs pg_basebackup
    local directory=$WHEELWORK_CLUSTER/standby port
    rm -rf "$directory"
    run_as_owner pg_basebackup -d "$WHEELWORK_POSTGRES?sslmode=disable" -D "$directory" -R -c fast --no-sync
    port=$(find_free_port)
    echo "port = $port" >>"$directory/postgresql.conf"
    start_server standby >/dev/null
    echo "$port"
}

run_suite() {
    local cargo_flags=() released_filter=()
    if [[ -z ${WHEELWORK_RELEASED:-} ]]; then
        echo "postgres.sh: WHEELWORK_RELEASED is not set, so the test beside the released worker is left out" >&2
        released_filter=(--skip released::)
    fi
    while (($#)) && [[ $1 != -- ]]; do
        cargo_flags+=("$1")
        shift
    done
    for url in "$WHEELWORK_POSTGRES" "$WHEELWORK_PGBOUNCER"; do
        WHEELWORK_TEST_URL=$url cargo test --manifest-path "$(dirname "$script")/../Cargo.toml" \
            --test suite "${cargo_flags[@]}" -- --include-ignored --skip child::main --skip sqlite:: \
            --skip manual_clock:: "${released_filter[@]}" "${@:2}"
    done
}

case ${1:-} in
crash) kill_server primary ;;
start) start_server primary "${2:-}" ;;
start-standby) start_standby ;;
stop-standby) kill_server standby ;;
run)
    create_primary
    "${@:2}"
    ;;
*)
    require_programs cargo pgbouncer
    create_primary
    start_pgbouncer
    run_suite "$@"
    ;;
esac
