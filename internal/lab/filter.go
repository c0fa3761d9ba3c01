package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	pass = netlink.TC_ACT_OK
	drop = netlink.TC_ACT_SHOT

	// frame is the register that holds the struct __sk_buff, and the offsets
	// are those of its fields.
	frame        = asm.R6
	lengthOffset = 0
	markOffset   = 8

	// The marks of a frame on a detour.
	leaving   = 1
	returning = 2
)

// rules are the body of a traffic-control BPF program. Each either decides a
// frame's fate or falls through to the next; a frame that reaches the end passes.
type rules asm.Instructions

func (r *rules) dropLongerThan(size int) {
	*r = append(*r, asm.LoadMem(asm.R0, frame, lengthOffset, asm.Word))
	r.unless(asm.JLE, uint32(size), verdict(drop))
}

func (r *rules) dropAtRandom(probability float64) {
	*r = append(*r, asm.FnGetPrandomU32.Call())
	r.unless(asm.JGT, uint32(probability*math.MaxUint32), verdict(drop))
}

// dropFrom compares the last four bytes of the source address, which are the
// ones that differ within a lab.
func (r *rules) dropFrom(source net.HardwareAddr) {
	const sourceTailOffset = 8
	*r = append(*r, asm.LoadAbs(sourceTailOffset, asm.Word))
	r.unless(asm.JNE, binary.BigEndian.Uint32(source[2:]), verdict(drop))
}

// detour sends a frame out of another interface, unless it is back from there.
func (r *rules) detour(index int) {
	*r = append(*r, asm.LoadMem(asm.R0, frame, markOffset, asm.Word))
	r.unless(asm.JEq, returning, slices.Concat(mark(leaving), redirect(index, 0)))
}

// endDetour makes a frame on a detour arrive at its first interface once more.
func (r *rules) endDetour(index int) {
	*r = append(*r, asm.LoadMem(asm.R0, frame, markOffset, asm.Word))
	r.unless(asm.JNE, leaving, slices.Concat(mark(returning), redirect(index, unix.BPF_F_INGRESS)))
}

// unless adds body, to be skipped when R0 compares so with value.
func (r *rules) unless(comparison asm.JumpOp, value uint32, body rules) {
	skip := asm.Instruction{
		OpCode:   asm.OpCode(asm.Jump32Class).SetJumpOp(comparison).SetSource(asm.ImmSource),
		Dst:      asm.R0,
		Constant: int64(int32(value)),
		Offset:   int16(len(body)),
	}
	*r = append(append(*r, skip), body...)
}

func verdict(action netlink.TcAct) rules {
	return rules{asm.Mov.Imm(asm.R0, int32(action)), asm.Return()}
}

func mark(value int32) rules {
	return rules{asm.Mov.Imm(asm.R0, value), asm.StoreMem(frame, markOffset, asm.R0, asm.Word)}
}

func redirect(index int, flags int32) rules {
	return rules{asm.Mov.Imm(asm.R1, int32(index)), asm.Mov.Imm(asm.R2, flags), asm.FnRedirect.Call(), asm.Return()}
}

func loadFilter(body rules) (*ebpf.Program, error) {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name:         "lab",
		Type:         ebpf.SchedCLS,
		Instructions: asm.Instructions(slices.Concat(rules{asm.Mov.Reg(frame, asm.R1)}, body, verdict(pass))),
		License:      "MIT",
	})
	if err != nil {
		return nil, fmt.Errorf("load a BPF filter: %w", err)
	}
	return program, nil
}

// setFilters replaces an interface's filters, each in one step, so that no
// frame slips between the old rules and the new.
func (n *namespace) setFilters(link netlink.Link, ingress, egress rules) error {
	index := link.Attrs().Index
	hooks := &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: index,
		Handle:    netlink.MakeHandle(0xffff, 0),
		Parent:    netlink.HANDLE_CLSACT,
	}}
	if err := n.QdiscAdd(hooks); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	if ingress == nil && egress == nil {
		return n.QdiscDel(hooks)
	}
	return errors.Join(
		n.setFilter(index, netlink.HANDLE_MIN_INGRESS, ingress),
		n.setFilter(index, netlink.HANDLE_MIN_EGRESS, egress),
	)
}

func (n *namespace) setFilter(index int, hook uint32, body rules) error {
	program, err := loadFilter(body)
	if err != nil {
		return err
	}
	err = n.FilterReplace(&netlink.BpfFilter{
		FilterAttrs:  netlink.FilterAttrs{LinkIndex: index, Parent: hook, Handle: 1, Priority: 1, Protocol: unix.ETH_P_ALL},
		Fd:           program.FD(),
		DirectAction: true,
	})
	return errors.Join(err, program.Close())
}
