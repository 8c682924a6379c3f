# Merge into your K8ssandraCluster, keeping any containers and volumes that it has. First:
#   kubectl create secret generic auditor-agent --from-literal=token="$(openssl rand -hex 32)"
apiVersion: k8ssandra.io/v1alpha1
kind: K8ssandraCluster
metadata:
  name: shop
spec:
  cassandra:
    containers:
      - name: cassandra # the operator's own; named to keep it first
      - name: auditor-agent
        image: registry.example.org/cassandra-auditor:0.1.0
        # A container that exits, or fails a probe, makes Cassandra's pod unready. So this one has no
        # probes and restarts the agent itself, which also waits out a new node's missing data folder.
        command: [sh, -c]
        args:
          - |
            trap exit TERM
            while true; do
              nice cassandra-auditor agent --data-dir /var/lib/cassandra/data --listen 0.0.0.0:10143 & wait
              sleep 10 & wait
            done
        env:
          - {name: CASSANDRA_AUDITOR_SERVER__TOKEN_FILE, value: /run/secrets/auditor-agent/token}
        ports:
          - {name: auditor-agent, containerPort: 10143}
        resources:
          requests: {cpu: 50m, memory: 128Mi}
          limits: {memory: 256Mi}
        securityContext:
          runAsUser: 999 # who owns the data
          runAsNonRoot: true
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: server-data, mountPath: /var/lib/cassandra, readOnly: true}
          - {name: auditor-agent, mountPath: /run/secrets/auditor-agent, readOnly: true}
    extraVolumes:
      volumes:
        - name: auditor-agent
          secret: {secretName: auditor-agent, optional: true} # without it the agent waits, and Cassandra starts
