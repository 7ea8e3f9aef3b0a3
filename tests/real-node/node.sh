#!/usr/bin/env bash
# One node of real-node.sh, as PID 1 of its namespaces: node.sh DIR NUMBER NODES
# It has its own containerd, kubelet and kube-proxy, the address 10.240.0.1N and the pods 10.244.N.0/24.
# /run, /var/lib and /var/log are private; any other hostPath is the machine's own, and so shared by
# all nodes. The kubelet is started again whenever it ends. CNI_BIN defaults to /usr/lib/cni.
set -euo pipefail
[[ $$ == 1 ]] || { echo "node.sh is internal to real-node.sh" >&2; exit 1; }

dir=$1 number=$2 nodes=$3
folder=$dir/node$number ip=10.240.0.1$number pods=10.244.$number
hostname "node$number"

for name in lib log; do mkdir -p "$folder/var/$name"; mount --bind "$folder/var/$name" "/var/$name"; done
# The kubelet would overwrite these machine-wide settings; give it plain files instead.
while read -r key value; do
  echo "$value" >"/run/${key##*/}"
  mount --bind "/run/${key##*/}" "/proc/sys/$key"
done <<LIST
vm/overcommit_memory 1
vm/panic_on_oom 0
kernel/panic 10
kernel/panic_on_oops 1
kernel/keys/root_maxkeys 1000000
kernel/keys/root_maxbytes 25000000
LIST
mount --make-rshared / # for mountPropagation; not shared with the machine's own mounts

until ip link set eth0 up 2>/dev/null; do sleep 0.05; done
ip addr add "$ip/24" dev eth0
ip route add default via 10.240.0.1 # which has no route out
for other in $(seq "$nodes"); do
  [[ $other == "$number" ]] || ip route add "10.244.$other.0/24" via "10.240.0.1$other"
done
ip link add cni0 address "02:00:0a:f4:0$number:01" type bridge
ip addr add "$pods.1/24" dev cni0
ip link set cni0 up
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir /run/cni-conf
cat >/run/cni-conf/bridge.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "hairpinMode": true,
 "ipam": {"type": "host-local", "subnet": "$pods.0/24", "gateway": "$pods.1", "routes": [{"dst": "0.0.0.0/0", "gw": "$pods.1"}]}}]}
JSON
cat >"$folder/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:test"
restrict_oom_score_adj = true # lowering it needs CAP_SYS_RESOURCE
cni = { bin_dir = "${CNI_BIN:-/usr/lib/cni}", conf_dir = "/run/cni-conf" }
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.nvidia.runtime_type = "io.containerd.runc.v2"
TOML
cat >"$folder/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $ip
authentication: {x509: {clientCAFile: "$dir/pki/ca.crt"}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
evictionHard: {memory.available: 100Mi} # no disk thresholds: the disk is the machine's
imageGCHighThresholdPercent: 100 # a collected image could not be pulled again
YAML

containerd --config "$folder/containerd.toml" >"$folder/containerd.log" 2>&1 &
ctr -n k8s.io images import "$dir/busybox.tar"
kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.244.0.0/16 --oom-score-adj 0 \
  --conntrack-max-per-core 0 --healthz-bind-address 127.0.0.1:10256 >"$folder/kube-proxy.log" 2>&1 &
while true; do
  kubelet --config "$folder/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$ip" >>"$folder/kubelet.log" 2>&1 &
  echo $! >"$folder/kubelet.pid"
  wait $! || sleep 0.2
done
