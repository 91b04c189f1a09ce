# Three nodes with TLS and users. It needs Kubernetes 1.28 or later, an image that was built from
# configs/Dockerfile, and the secret that docs/operations.md shows how to make.

# Gives each pod a name. Nodes must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: plait
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: plait}
  ports:
    - {name: kafka, port: 9092}
    - {name: http, port: 8080}
    - {name: peer, port: 7070}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plait
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: plait}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: plait
spec:
  serviceName: plait
  replicas: 3
  # The founders wait for each other, so they cannot be started one at a time.
  podManagementPolicy: Parallel
  # A node is ready before it has caught up. This is its time to do so, in a rolling update.
  minReadySeconds: 60
  selector:
    matchLabels: {app.kubernetes.io/name: plait}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plait}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # Two replicas on one machine would be lost together.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: plait}
      containers:
        - name: plait
          image: plait:0.1.0
          args: [serve]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: ORDINAL
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: PLAIT_NODE_ID
              value: $(ORDINAL)
            - name: PLAIT_DATA_DIR
              value: /var/lib/plait
            # The founders. Later pods join through them, so this stays as it is.
            - name: PLAIT_SEEDS
              value: plait-0.plait.$(NAMESPACE).svc:7070,plait-1.plait.$(NAMESPACE).svc:7070,plait-2.plait.$(NAMESPACE).svc:7070
            - name: PLAIT_KAFKA_LISTEN
              value: 0.0.0.0:9092
            - name: PLAIT_HTTP_LISTEN
              value: 0.0.0.0:8080
            - name: PLAIT_PEER_LISTEN
              value: 0.0.0.0:7070
            - name: PLAIT_KAFKA_ADVERTISE
              value: $(POD).plait.$(NAMESPACE).svc:9092
            - name: PLAIT_HTTP_ADVERTISE
              value: $(POD).plait.$(NAMESPACE).svc:8080
            - name: PLAIT_PEER_ADVERTISE
              value: $(POD).plait.$(NAMESPACE).svc:7070
            - name: PLAIT_AUTH
              value: required
            - name: PLAIT_ADMIN_PASSWORD_FILE
              value: /etc/plait/admin.password
            - name: PLAIT_TLS_CERT
              value: /etc/plait/$(POD).pem
            - name: PLAIT_TLS_KEY
              value: /etc/plait/$(POD).key
            - name: PLAIT_PEER_CA
              value: /etc/plait/ca.pem
            - name: PLAIT_MEMORY_BUDGET
              value: 1GiB
            - name: PLAIT_LOG_FORMAT
              value: json
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: http, containerPort: 8080}
            - {name: peer, containerPort: 7070}
          # A node is live while it recovers or waits for its seeds, so neither needs a startup probe.
          livenessProbe:
            httpGet: {scheme: HTTPS, port: http, path: /health/live}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: http, path: /health/ready}
            periodSeconds: 5
            timeoutSeconds: 5
          # There is no limit on CPU, because a throttled node misses heartbeats.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - name: data
              mountPath: /var/lib/plait
            - name: secrets
              mountPath: /etc/plait
              readOnly: true
      volumes:
        - name: secrets
          secret:
            secretName: plait
            defaultMode: 288 # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
