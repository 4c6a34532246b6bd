# A database on a disk that has to be attached. The sandbox plays its CSI driver.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: disk-1
spec:
  storageClassName: disks
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  csi: {driver: sandbox.csi.trimtab.io, volumeHandle: disk-1}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
      - name: db
        image: postgres:17
        volumeMounts:
        - {name: data, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      storageClassName: disks
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 10Gi}
