// Package packaging holds what goes into the deb, rpm and tar packages, and tests
// the systemd unit. `make package` builds them.
package packaging
