apiVersion: apps/v1
kind: Deployment
metadata: {name: nbp-server}
spec:
  # Two servers would start each run twice, and neither sees the other's lock file.
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: nbp-server}}
  template:
    metadata:
      labels: {app: nbp-server, nbp/database-client: "true"}
    spec:
      serviceAccountName: nbp
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: set-from-nbp-settings
          args: [nbp, serve, --host, 0.0.0.0, --port, "3000"]
          workingDir: /project
          ports: [{name: http, containerPort: 3000}]
          envFrom:
            - configMapRef: {name: nbp-settings}
            # For this pod alone: never list it under env_secrets in dagster.yaml.
            - secretRef: {name: nbp-access}
          env:
            - {name: DAGSTER_HOME, value: /opt/dagster}
            - name: DAGSTER_PG_PASSWORD
              valueFrom: {secretKeyRef: {name: nbp-postgres, key: postgresql-password}}
            # Named so that the pod cannot start without it. The server would then make a token
            # on the project's volume, where every task can read it.
            - name: NBP_TOKEN
              valueFrom: {secretKeyRef: {name: nbp-access, key: NBP_TOKEN}}
          # Not /healthz, which fails while the project is broken, when people need the UI most.
          readinessProbe:
            # The kubelet would send the pod's address as Host, which the server refuses.
            httpGet: {path: /sign-in, port: http, httpHeaders: [{name: Host, value: localhost}]}
            periodSeconds: 2
            timeoutSeconds: 10
          resources:
            requests: {cpu: 750m, memory: 1536Mi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: project, mountPath: /project}
            - {name: home, mountPath: /opt/dagster}
            - {name: instance, mountPath: /opt/dagster/dagster.yaml, subPath: dagster.yaml}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: project, persistentVolumeClaim: {claimName: nbp-project}}
        - {name: instance, configMap: {name: nbp-instance}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: nbp-server}
spec:
  selector: {app: nbp-server}
  ports: [{name: http, port: 3000, targetPort: http}]
