# server-pod.yaml adds what the three Deployments share.
apiVersion: apps/v1
kind: Deployment
metadata: {name: nbp-code}
spec:
  selector: {matchLabels: {app: nbp-code}}
  template:
    metadata: {labels: {app: nbp-code}}
    spec:
      # The server calls itself by this name to reload, and a pod may not reach its own Service.
      hostAliases: [{ip: 127.0.0.1, hostnames: [nbp-code]}]
      containers:
        - name: server
          args: [python, -P, -m, notebook_platform.server.code, -h, 0.0.0.0, -p, "4000", -m, notebook_platform.definitions]
          readinessProbe: {tcpSocket: {port: 4000}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: nbp-code}
spec:
  selector: {app: nbp-code}
  ports: [{port: 4000}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nbp-daemon}
spec:
  # Two daemons must never run at once.
  strategy: {type: Recreate}
  selector: {matchLabels: {app: nbp-daemon}}
  template:
    metadata: {labels: {app: nbp-daemon}}
    spec:
      containers:
        - name: server
          args: [dagster-daemon, run, -w, /opt/dagster/workspace.yaml]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nbp-web}
spec:
  selector: {matchLabels: {app: nbp-web}}
  template:
    metadata: {labels: {app: nbp-web}}
    spec:
      containers:
        - name: server
          args: [python, -P, -m, notebook_platform.server, -h, 0.0.0.0, -p, "3000", -w, /opt/dagster/workspace.yaml]
          readinessProbe:
            # The kubelet would send the pod's address as Host, which the server refuses.
            httpGet: {path: /server_info, port: 3000, httpHeaders: [{name: Host, value: localhost}]}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata: {name: nbp-web}
spec:
  type: ClusterIP
  selector: {app: nbp-web}
  ports: [{port: 3000}]
