# Haulyard in a service mesh whose sidecar authenticates callers. Without such a sidecar, drop
# --mesh-auth and mount a Secret for --token-file.
#
# Fetch, ChunkStore and KvSweep keep their state on one volume, so they have one replica.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: haulyard
spec:
  serviceName: haulyard
  replicas: 1
  selector:
    matchLabels: { app: haulyard }
  template:
    metadata:
      labels: { app: haulyard }
    spec:
      # Longer than --drain-timeout.
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: haulyard
          image: haulyard
          args:
            - serve
            - fetch
            - chunkstore
            - kvsweep
            - --mesh-auth
            - --allow-host=10.0.0.0/8
            - --metrics-listen=0.0.0.0:9090
            - --drain-delay=5s
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9090 }
          readinessProbe:
            grpc: { port: 50051 }
            periodSeconds: 2
          livenessProbe:
            grpc: { port: 50051, service: liveness }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: haulyard
spec:
  selector: { app: haulyard }
  ports:
    - { name: grpc, port: 50051, appProtocol: grpc }
---
# IpLocate keeps nothing, so it may have any number of replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: haulyard-iplocate
spec:
  replicas: 2
  selector:
    matchLabels: { app: haulyard-iplocate }
  template:
    metadata:
      labels: { app: haulyard-iplocate }
    spec:
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true }
      containers:
        - name: haulyard
          image: haulyard
          args:
            - serve
            - iplocate
            - --mesh-auth
            - --metrics-listen=0.0.0.0:9090
            - --drain-delay=5s
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9090 }
          readinessProbe:
            grpc: { port: 50051 }
            periodSeconds: 2
          livenessProbe:
            grpc: { port: 50051, service: liveness }
---
apiVersion: v1
kind: Service
metadata:
  name: haulyard-iplocate
spec:
  selector: { app: haulyard-iplocate }
  ports:
    - { name: grpc, port: 50051, appProtocol: grpc }
