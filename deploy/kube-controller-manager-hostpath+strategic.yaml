# A kubeadm patch that lets the hostPath provisioner reach the host, for a
# cluster of one node. Put it in the directory that kubeadm's --patches names,
# and add enable-hostpath-provisioner: "true" to controllerManager.extraArgs.
#
# Volumes name their directory as the manager sees it, so the path must be the
# same in the container, on the host and in --hostpath-provisioner-dir. Many
# hosts empty /tmp at boot: for data that should last, change all three.
spec:
  containers:
    - name: kube-controller-manager
      volumeMounts:
        - name: hostpath-volumes
          mountPath: /tmp/hostpath_pv
  volumes:
    - name: hostpath-volumes
      hostPath:
        path: /tmp/hostpath_pv
        type: DirectoryOrCreate
