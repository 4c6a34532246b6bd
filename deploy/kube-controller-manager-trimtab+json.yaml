# A kubeadm patch that runs Trimtab as the controller manager. Put it in the
# directory that kubeadm's --patches names, and set the image to yours.
- op: replace
  path: /spec/containers/0/image
  value: localhost/trimtab/controller-manager:devel
- op: replace
  path: /spec/containers/0/command/0
  value: controller-manager
