// Package wireshark holds midplane.lua, the dissector for Wireshark and tshark,
// and its tests. Its constants and layouts are generated from package wire.
package wireshark
