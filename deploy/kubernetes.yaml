# The auditor without Helm. Set the contact point and the image, then `kubectl apply -f` this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cassandra-auditor
data:
  auditor.yaml: |
    cassandra:
      hosts: [cassandra]
      # With authentication, create the Secret `cassandra-auditor` with these two keys:
      # username_file: /etc/cassandra-auditor/secrets/username
      # password_file: /etc/cassandra-auditor/secrets/password
    state_dir: /var/lib/cassandra-auditor
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cassandra-auditor
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: cassandra-auditor
  labels: {app.kubernetes.io/name: cassandra-auditor}
spec:
  selector: {app.kubernetes.io/name: cassandra-auditor}
  ports:
    - {name: http, port: 10142, targetPort: http}
---
# A StatefulSet never starts a pod while the last one is still stopping, so two auditors never read at once.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cassandra-auditor
spec:
  replicas: 1
  podManagementPolicy: Parallel  # so that an update can replace a pod that never became ready
  serviceName: cassandra-auditor
  selector:
    matchLabels: {app.kubernetes.io/name: cassandra-auditor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cassandra-auditor}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: auditor
          image: registry.example.org/cassandra-auditor:0.1.0
          # [::] takes IPv4 and IPv6. On nodes whose kernel was booted without IPv6, use 0.0.0.0.
          args: [serve, --config, /etc/cassandra-auditor/settings/auditor.yaml, --listen, "[::]:10142"]
          ports:
            - {name: http, containerPort: 10142}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/cassandra-auditor/settings, readOnly: true}
            - {name: secrets, mountPath: /etc/cassandra-auditor/secrets, readOnly: true}
            - {name: state, mountPath: /var/lib/cassandra-auditor}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: cassandra-auditor}}
        - {name: secrets, secret: {secretName: cassandra-auditor, optional: true}}
        - {name: state, persistentVolumeClaim: {claimName: cassandra-auditor}}
        - {name: tmp, emptyDir: {}}
