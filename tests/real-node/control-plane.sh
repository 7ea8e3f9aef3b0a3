#!/usr/bin/env bash
# A throwaway Kubernetes control plane for tests.
#   control-plane.sh up DIR      start it on free loopback ports; writes DIR/kubeconfig
#   control-plane.sh down DIR    stop it (logs stay in DIR)
# K8S_BIN         folder holding etcd and kube-* (required); ETCD overrides the etcd binary
# CONTROLLERS     kube-controller-manager's --controllers; "none" starts neither it nor the
#                 scheduler. The default leaves hand-made Nodes Ready without heartbeats.
# API_IP          address of the API server (only real-node.sh changes it, in its own netns)
# APISERVER_ARGS  extra kube-apiserver flags
set -euo pipefail

die() { echo "control-plane: $*" >&2; exit 1; }

start() { # NAME COMMAND...
  local name=$1; shift
  "$@" >"$dir/$name.log" 2>&1 </dev/null &
  echo $! >"$dir/$name.pid"
}

# True only while the recorded pid is still a process of this DIR.
alive() { grep -qsaF "$dir/" "/proc/$(cat "$dir/$1.pid")/cmdline"; }

await() { # NAME COMMAND...: retry COMMAND while NAME lives, for up to 90 s
  local name=$1 deadline=$((SECONDS + 90)); shift
  until "$@" >/dev/null 2>&1; do
    sleep 0.1
    if ! kill -0 "$(cat "$dir/$name.pid")" 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 15 "$dir/$name.log" >&2
      die "$name did not become ready"
    fi
  done
}

cert() { # NAME SUBJECT [OPENSSL ARGS...]
  local name=$1 subject=$2; shift 2
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 \
    -subj "$subject" -keyout "$pki/$name.key" -out "$pki/$name.crt" "$@" 2>/dev/null
}

api() { curl -fsS -m 2 --noproxy '*' --cacert "$pki/ca.crt" \
  --cert "$pki/admin.crt" --key "$pki/admin.key" "$server$1"; }

up() {
  : "${K8S_BIN:?set K8S_BIN to the folder holding etcd and kube-apiserver}"
  local ip=${API_IP:-127.0.0.1} controllers=${CONTROLLERS:-*,-node-lifecycle-controller}
  local client peer port reconciler=lease
  [[ $ip == 127.* ]] && reconciler=none # Endpoints may not hold a loopback address
  [[ ! -e $dir/etcd ]] || die "$dir is in use; run down first"
  trap down EXIT
  pki=$dir/pki
  (umask 077; mkdir -p "$pki" "$dir/etcd")
  read -r client peer port < <(python3 -c 'import socket
socks = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
print(*(s.getsockname()[1] for s in socks))')
  server=https://$ip:$port

  local leaf=(-CA "$pki/ca.crt" -CAkey "$pki/ca.key" -addext "basicConstraints=critical,CA:FALSE")
  cert ca /CN=test-ca -addext keyUsage=critical,keyCertSign
  cert admin /O=system:masters/CN=admin "${leaf[@]}" -addext extendedKeyUsage=clientAuth
  cert server /CN=kube-apiserver "${leaf[@]}" -addext extendedKeyUsage=serverAuth \
    -addext "subjectAltName=IP:$ip,IP:10.96.0.1,DNS:kubernetes.default.svc"
  openssl ecparam -name prime256v1 -genkey -noout -out "$pki/sa.key"
  cat >"$dir/kubeconfig" <<YAML
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "$server", certificate-authority: "$pki/ca.crt"}}]
users: [{name: admin, user: {client-certificate: "$pki/admin.crt", client-key: "$pki/admin.key"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
YAML

  start etcd "${ETCD:-$K8S_BIN/etcd}" --data-dir "$dir/etcd" \
    --listen-client-urls "http://127.0.0.1:$client" --advertise-client-urls "http://127.0.0.1:$client" \
    --listen-peer-urls "http://127.0.0.1:$peer" --initial-advertise-peer-urls "http://127.0.0.1:$peer" \
    --initial-cluster "default=http://127.0.0.1:$peer"
  await etcd curl -fsS -m 2 --noproxy '*' "http://127.0.0.1:$client/health"

  # shellcheck disable=SC2086
  start apiserver "$K8S_BIN/kube-apiserver" --etcd-servers "http://127.0.0.1:$client" \
    --bind-address "$ip" --advertise-address "$ip" --secure-port "$port" \
    --endpoint-reconciler-type "$reconciler" --service-cluster-ip-range 10.96.0.0/16 \
    --tls-cert-file "$pki/server.crt" --tls-private-key-file "$pki/server.key" \
    --client-ca-file "$pki/ca.crt" --authorization-mode RBAC --allow-privileged \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$pki/sa.key" --service-account-signing-key-file "$pki/sa.key" \
    --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true \
    ${APISERVER_ARGS:-}
  await apiserver api /readyz

  if [[ $controllers != none ]]; then
    local common=(--kubeconfig "$dir/kubeconfig" --secure-port 0 --leader-elect=false
      --kube-api-qps 200 --kube-api-burst 400)
    start scheduler "$K8S_BIN/kube-scheduler" "${common[@]}"
    start controller-manager "$K8S_BIN/kube-controller-manager" "${common[@]}" \
      --controllers "$controllers" --root-ca-file "$pki/ca.crt" \
      --service-account-private-key-file "$pki/sa.key" --flex-volume-plugin-dir "$dir/flex"
    await controller-manager api /api/v1/namespaces/default/serviceaccounts/default
  fi
  trap - EXIT
}

down() {
  local name
  for name in controller-manager scheduler apiserver etcd; do
    [[ -f $dir/$name.pid ]] || continue
    # The data is thrown away, so there is nothing to shut down gracefully.
    if alive "$name"; then kill -KILL "$(cat "$dir/$name.pid")" || true; fi
    while alive "$name"; do sleep 0.05; done
    rm "$dir/$name.pid"
  done
  rm -rf "$dir/etcd"
}

[[ $# == 2 && $1 =~ ^(up|down)$ ]] || die "usage: $0 up|down DIR"
dir=$(realpath -m "$2")
"$1"
