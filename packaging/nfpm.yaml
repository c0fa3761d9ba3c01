# Read by ./build, which lays the files out under root/.
name: midplane
version: ${VERSION}
arch: ${ARCH}
section: net
maintainer: The midplane authors
homepage: https://github.com/midplane-net/midplane
license: MIT
description: |
  Reliable messaging for the control plane of a chassis
  Ordered multicast, and connections to active/standby pairs, on raw Ethernet.
contents:
  - src: root/usr
    dst: /usr
    type: tree
  - src: root/etc/midplane/midplane.toml
    dst: /etc/midplane/midplane.toml
    type: config|noreplace
scripts:
  postinstall: packaging/postinstall
  preremove: packaging/preremove
