# Repair, with three checks. Build the images for your driver, and take the thresholds from a good node of your own.
apiVersion: lattice.dev/v1alpha1
kind: LatticeCluster
metadata: {name: gpu-cluster}
spec:
  repair:
    mode: auto
    maxUnavailable: 10%
    checks:
      - name: dcgm
        image: example/dcgm:4
        command: [sh, -c, nv-hostengine && dcgmi diag -r 2 -j]
        format: dcgm
        timeout: 10m
        every: 168h
      - name: nvlink
        image: example/nccl-tests:2
        command: [all_reduce_perf, -b, 8G, -e, 8G, -g, $(LATTICE_GPUS)]
        format: nccl
        minBandwidth: 400
        every: 168h
      # Without MPI, which nccl-tests needs across nodes. It prints the line that they do.
      - name: fabric
        image: example/pytorch:2
        pair: true
        format: nccl
        minBandwidth: 100
        resources: {rdma/ib: 1}
        command:
          - sh
          - -c
          - >-
            printenv TEST >/tmp/test.py && exec torchrun --nnodes $NNODES --node-rank $NODE_RANK
            --nproc-per-node $LATTICE_GPUS --master-addr $MASTER_ADDR --master-port $MASTER_PORT /tmp/test.py
        env:
          TEST: |
            import os, time, torch, torch.distributed as dist
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            dist.init_process_group("nccl")
            ranks, data = dist.get_world_size(), torch.zeros(2**30, device="cuda")
            for rounds in (2, 10):
                started = time.monotonic()
                for _ in range(rounds):
                    dist.all_reduce(data)
                torch.cuda.synchronize()
            rate = data.nbytes * rounds / (time.monotonic() - started) / 1e9
            print(f"# Avg bus bandwidth    : {rate * 2 * (ranks - 1) / ranks:.1f}")
            dist.destroy_process_group()
