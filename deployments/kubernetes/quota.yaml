# A backstop for a resource of 64 CU and 4 GPUs in platform.yaml. It is 16 CU larger, for the
# server, the runs' own pods and tasks that have no compute.
apiVersion: v1
kind: ResourceQuota
metadata: {name: nbp}
spec:
  hard:
    requests.cpu: "80"
    requests.memory: 320Gi
    requests.nvidia.com/gpu: "4"
