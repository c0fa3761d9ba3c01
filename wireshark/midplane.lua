-- A Wireshark dissector for midplane.
--
-- Copy it to ~/.local/lib/wireshark/plugins/, or run: tshark -X lua_script:midplane.lua
-- It verifies no tag and decrypts nothing; `midplanectl decode` does both.
--
-- Fields are named as `midplanectl decode` prints them. Some filters:
--   midplane.source == "1.2.1"
--   midplane.lane == 5    (data, and the records that name that lane)
--   midplane.record == "nak"
--   midplane.join.name == "fib"
--   midplane.kind != "probe" && midplane.kind != "echo"

-- BEGIN generated from wire/ by go generate. Do not edit.
local DEFAULT_ETHERTYPE = 0x88b5
local VERSION = 1
local HEADER_SIZE = 24
local TAG_SIZE = 16
local PREFIX_SIZE = 2
local LONG_PREFIX_SIZE = 6
local SIDE_SUFFIXES = { [3] = "", [4] = ".standby" }

local names = {
	Kind = {
		[1] = "data",
		[2] = "datagram",
		[3] = "control",
		[4] = "hello",
		[5] = "probe",
		[6] = "echo",
	},
	RecordType = {
		[1] = "signal",
		[2] = "handover",
		[3] = "join",
		[4] = "ack",
		[5] = "nak",
		[6] = "poll",
		[7] = "leave",
		[8] = "end",
		[9] = "invite",
		[10] = "tail",
		[11] = "history",
		[12] = "holdings",
		[13] = "fetch",
		[14] = "names",
		[15] = "names-ack",
	},
	SignalKind = {
		[1] = "open",
		[2] = "accept",
		[3] = "confirm",
		[4] = "keepalive",
		[5] = "goodbye",
		[6] = "role-update",
		[7] = "role-probe",
		[8] = "ping",
		[9] = "pong",
		[10] = "inquire",
		[11] = "heard",
		[12] = "unheard",
		[13] = "request",
		[14] = "begin",
		[15] = "switch",
		[16] = "ready-ack",
		[17] = "refuse",
		[18] = "restore",
		[19] = "restore-ack",
	},
	Role = {
		[0] = "starting",
		[1] = "active",
		[2] = "standby",
		[3] = "suspended",
	},
	Reason = {
		[0] = "no answer yet",
		[1] = "no application receives under this name",
		[2] = "not in the role addressed",
		[3] = "it is still finishing earlier messages",
		[4] = "at its limit of streams",
		[5] = "the sender's term is over",
		[6] = "no common ACK version",
		[7] = "the stream is malformed",
		[8] = "it does not know the stream",
		[9] = "consumed nothing for the stall time",
		[10] = "lagged too far",
		[11] = "unreachable",
		[12] = "shut down or restarted",
		[13] = "control frames get through but data frames do not: check the path's MTU",
		[14] = "removed from the group",
		[15] = "the sender closed the stream",
		[16] = "one of its subscribers stalled or closed",
		[17] = "the sender's hold time ran out",
		[18] = "too large for its MTU",
		[19] = "the sender died, or lost its role",
	},
}

local layouts = {
	["header"] = {
		{ name = "kind", type = "Kind", size = 1 },
		{ name = "length", type = "uint16", size = 2 },
		{ name = "source", type = "Addr", size = 4 },
		{ name = "seal", type = "uint32", size = 4 },
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "seq", type = "Seq", size = 8 },
	},
	["data"] = {
		{ name = "term", type = "uint32", size = 4 },
		{ name = "lead", type = "uint16", size = 2 },
		{ name = "keep", type = "uint8", size = 1 },
		{ name = "active", type = "bool", size = 1, mask = 0x04, stay = true },
		{ name = "priority", type = "Priority", size = 1, mask = 0x03, stay = true },
		{ name = "request", type = "bool", size = 1, mask = 0x10, stay = true },
		{ name = "acknow", type = "bool", size = 1, mask = 0x08, stay = true },
		{ name = "spare", type = "uint8", size = 1, mask = 0xe0, stay = false },
	},
	["datagram"] = {
		{ name = "to", type = "Tag", size = 8 },
		{ name = "active", type = "bool", size = 1 },
		{ name = "term", type = "uint32", size = 4 },
		{ name = "target", type = "Addr", size = 4 },
		{ name = "first", type = "uint64", size = 8 },
		{ name = "service", type = "string", size = 1 },
	},
	["hello"] = {
		{ name = "incarnation", type = "Incarnation", size = 16 },
		{ name = "claiming", type = "bool", size = 1 },
		{ name = "challenge", type = "uint64", size = 8 },
		{ name = "answer", type = "uint64", size = 8 },
		{ name = "mtu", type = "uint16", size = 2 },
		{ name = "macs", type = "list", size = 1, element = {
			{ name = "macs", type = "MAC", size = 6 },
		} },
		{ name = "status.version", type = "uint32", size = 4 },
		{ name = "status.role", type = "Role", size = 1 },
		{ name = "status.term", type = "Term", size = 8 },
		{ name = "status.tails", type = "uint32", size = 4 },
		{ name = "status.claim", type = "uint64", size = 8 },
		{ name = "status.switching", type = "bool", size = 1 },
		{ name = "hangmillis", type = "uint32", size = 4 },
		{ name = "abilities", type = "Abilities", size = 8, added = true },
		{ name = "names", type = "uint32", size = 4, added = true },
		{ name = "release", type = "string", size = 1, added = true },
		{ name = "keys", type = "list", size = 1, added = true, element = {
			{ name = "keys", type = "Fingerprint", size = 4, added = true },
		} },
	},
	["signal"] = {
		{ name = "kind", type = "SignalKind", size = 1 },
		{ name = "id", type = "uint64", size = 8 },
		{ name = "status.version", type = "uint32", size = 4 },
		{ name = "status.role", type = "Role", size = 1 },
		{ name = "status.term", type = "Term", size = 8 },
		{ name = "status.tails", type = "uint32", size = 4 },
		{ name = "status.claim", type = "uint64", size = 8 },
		{ name = "status.switching", type = "bool", size = 1 },
		{ name = "accepted", type = "Term", size = 8 },
		{ name = "holderlive", type = "bool", size = 1 },
		{ name = "reason", type = "string", size = 1 },
	},
	["handover"] = {
		{ name = "id", type = "uint64", size = 8 },
		{ name = "ready", type = "bool", size = 1 },
		{ name = "status.version", type = "uint32", size = 4 },
		{ name = "status.role", type = "Role", size = 1 },
		{ name = "status.term", type = "Term", size = 8 },
		{ name = "status.tails", type = "uint32", size = 4 },
		{ name = "status.claim", type = "uint64", size = 8 },
		{ name = "status.switching", type = "bool", size = 1 },
		{ name = "page", type = "uint16", size = 2 },
		{ name = "pages", type = "uint16", size = 2 },
		{ name = "marks", type = "list", size = 1, element = {
			{ name = "marks.sender", type = "Tag", size = 8 },
			{ name = "marks.lane", type = "Lane", size = 4 },
			{ name = "marks.epoch", type = "uint32", size = 4 },
			{ name = "marks.consumed", type = "uint64", size = 8 },
			{ name = "marks.seen", type = "uint64", size = 8 },
		} },
	},
	["join"] = {
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "epoch", type = "uint32", size = 4 },
		{ name = "name", type = "string", size = 1 },
		{ name = "target", type = "Addr", size = 4 },
		{ name = "group", type = "uint16", size = 2 },
		{ name = "active", type = "bool", size = 1 },
		{ name = "term", type = "uint32", size = 4 },
		{ name = "status.version", type = "uint32", size = 4 },
		{ name = "status.role", type = "Role", size = 1 },
		{ name = "status.term", type = "Term", size = 8 },
		{ name = "status.tails", type = "uint32", size = 4 },
		{ name = "status.claim", type = "uint64", size = 8 },
		{ name = "status.switching", type = "bool", size = 1 },
		{ name = "targetterm", type = "Term", size = 8 },
		{ name = "frame", type = "Seq", size = 8 },
		{ name = "framefirst", type = "uint64", size = 8 },
		{ name = "start", type = "uint64", size = 8 },
		{ name = "lost", type = "uint64", size = 8 },
		{ name = "sent", type = "uint64", size = 8 },
		{ name = "prior", type = "uint32", size = 4 },
		{ name = "ack.messages", type = "uint32", size = 4 },
		{ name = "ack.micros", type = "uint32", size = 4 },
		{ name = "ack.priority", type = "Priority", size = 1 },
		{ name = "ackversion", type = "uint8", size = 1 },
		{ name = "stallmillis", type = "uint32", size = 4 },
		{ name = "stable", type = "Seq", size = 8 },
		{ name = "recall", type = "bool", size = 1 },
		{ name = "follows", type = "uint64", size = 8 },
		{ name = "resumed", type = "uint64", size = 8 },
		{ name = "snapshots", type = "uint64", size = 8 },
		{ name = "origin.sender", type = "Tag", size = 8, added = true },
		{ name = "origin.lane", type = "Lane", size = 4, added = true },
		{ name = "instance", type = "uint32", size = 4, added = true },
		{ name = "subscribers", type = "uint8", size = 1, added = true },
	},
	["ack"] = {
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "epoch", type = "uint32", size = 4 },
		{ name = "version", type = "uint8", size = 1 },
		{ name = "received", type = "Seq", size = 8 },
		{ name = "limit", type = "Seq", size = 8 },
		{ name = "consumed", type = "uint64", size = 8 },
		{ name = "abandoned.first", type = "uint64", size = 8 },
		{ name = "abandoned.end", type = "uint64", size = 8 },
		{ name = "keeping", type = "bool", size = 1 },
		{ name = "slowest", type = "uint32", size = 4 },
		{ name = "ranges", type = "list", size = 1, element = {
			{ name = "ranges.first", type = "Seq", size = 8 },
			{ name = "ranges.count", type = "uint16", size = 2 },
		} },
		{ name = "unread", type = "bool", size = 1, added = true },
		{ name = "latemicros", type = "uint16", size = 2, added = true },
		{ name = "subscribers", type = "uint8", size = 1, added = true },
		{ name = "returns", type = "bool", size = 1, added = true },
	},
	["nak"] = {
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "epoch", type = "uint32", size = 4 },
		{ name = "ranges", type = "list", size = 1, element = {
			{ name = "ranges.first", type = "Seq", size = 8 },
			{ name = "ranges.count", type = "uint16", size = 2 },
		} },
	},
	["poll"] = {
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "epoch", type = "uint32", size = 4 },
		{ name = "next", type = "Seq", size = 8 },
		{ name = "flush", type = "uint64", size = 8 },
		{ name = "stable", type = "Seq", size = 8 },
	},
	["leave"] = {
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "epoch", type = "uint32", size = 4 },
		{ name = "reason", type = "Reason", size = 1 },
		{ name = "refused", type = "bool", size = 1 },
		{ name = "consumed", type = "uint64", size = 8 },
		{ name = "abandoned.first", type = "uint64", size = 8 },
		{ name = "abandoned.end", type = "uint64", size = 8 },
	},
	["end"] = {
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "epoch", type = "uint32", size = 4 },
		{ name = "reason", type = "Reason", size = 1 },
		{ name = "next", type = "uint64", size = 8 },
		{ name = "ragged", type = "bool", size = 1 },
		{ name = "died", type = "bool", size = 1, added = true },
		{ name = "origin.sender", type = "Tag", size = 8, added = true },
		{ name = "origin.lane", type = "Lane", size = 4, added = true },
		{ name = "name", type = "string", size = 1, added = true },
		{ name = "group", type = "bool", size = 1, added = true },
	},
	["invite"] = {
		{ name = "name", type = "string", size = 1 },
	},
	["tail"] = {
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "name", type = "string", size = 1 },
		{ name = "target", type = "Addr", size = 4 },
		{ name = "term", type = "uint32", size = 4 },
		{ name = "clear", type = "bool", size = 1 },
	},
	["history"] = {
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "epoch", type = "uint32", size = 4 },
		{ name = "stream", type = "uint64", size = 8 },
		{ name = "from", type = "Addr", size = 4 },
		{ name = "term", type = "uint32", size = 4 },
		{ name = "end", type = "uint64", size = 8 },
	},
	["holdings"] = {
		{ name = "sender", type = "Tag", size = 8 },
		{ name = "pass", type = "uint32", size = 4 },
		{ name = "after", type = "Lane", size = 4 },
		{ name = "answer", type = "bool", size = 1 },
		{ name = "live", type = "bool", size = 1 },
		{ name = "more", type = "bool", size = 1 },
		{ name = "list", type = "list", size = 1, element = {
			{ name = "list.lane", type = "Lane", size = 4 },
			{ name = "list.first", type = "Seq", size = 8 },
			{ name = "list.count", type = "uint16", size = 2 },
		} },
	},
	["fetch"] = {
		{ name = "sender", type = "Tag", size = 8 },
		{ name = "lane", type = "Lane", size = 4 },
		{ name = "first", type = "Seq", size = 8 },
		{ name = "count", type = "uint16", size = 2 },
	},
	["names"] = {
		{ name = "after", type = "uint32", size = 4 },
		{ name = "list", type = "list", size = 1, element = {
			{ name = "list.slot", type = "uint16", size = 2 },
			{ name = "list.version", type = "uint32", size = 4 },
			{ name = "list.group", type = "bool", size = 1 },
			{ name = "list.pid", type = "uint32", size = 4 },
			{ name = "list.name", type = "string", size = 1 },
		} },
	},
	["names-ack"] = {
		{ name = "version", type = "uint32", size = 4 },
	},
}
-- END generated

local RECORD_HEADER_SIZE = 3
local LONG_ESCAPE = 0xffff

local midplane = Proto("midplane", "Midplane")

midplane.prefs.ethertype = Pref.string("EtherType", string.format("0x%04x", DEFAULT_ETHERTYPE), "The chassis's EtherType")
midplane.prefs.insecure = Pref.bool("Payloads are readable", false, "Show messages. Only for a chassis that runs with the insecure key")

local malformed = ProtoExpert.new("midplane.malformed", "Malformed frame", expert.group.MALFORMED, expert.severity.ERROR)
local truncated = ProtoExpert.new("midplane.truncated", "Truncated frame", expert.group.MALFORMED, expert.severity.WARN)
local unknown = ProtoExpert.new("midplane.unknown", "From a newer version", expert.group.UNDECODED, expert.severity.NOTE)
midplane.experts = { malformed, truncated, unknown }

-- Fields

local fields = {
	version = ProtoField.uint8("midplane.version", "version"),
	receiver = ProtoField.uint64("midplane.control.to", "to", base.HEX),
	probed = ProtoField.string("midplane.probe.of", "of"),
	record = ProtoField.uint8("midplane.record", "record", base.DEC, names.RecordType),
	surplus = ProtoField.bytes("midplane.surplus", "unknown fields"),
	payload = ProtoField.bytes("midplane.payload", "payload"),
	continuation = ProtoField.bytes("midplane.continuation", "more of an earlier message"),
	message_length = ProtoField.uint32("midplane.message.length", "message length"),
	message = ProtoField.bytes("midplane.message", "message"),
	tag = ProtoField.bytes("midplane.tag", "authentication tag"),
}

local function new_field(filter, item)
	if item.type == "Addr" or item.type == "string" then
		return ProtoField.string(filter, item.name)
	elseif item.type == "MAC" then
		return ProtoField.ether(filter, item.name)
	elseif item.type == "Incarnation" then
		return ProtoField.bytes(filter, item.name)
	elseif item.type == "Term" then
		return ProtoField.uint32(filter, item.name)
	elseif item.type == "bool" then
		return ProtoField.bool(filter, item.name, item.mask and 8 or base.NONE, nil, item.mask)
	elseif item.type == "list" then
		return ProtoField.uint8(filter .. ".length", item.name)
	end
	local radix = (item.type == "Tag" or item.name == "seal") and base.HEX or base.DEC
	return ProtoField["uint" .. 8 * item.size](filter, item.name, radix, names[item.type], item.mask)
end

local function declare(prefix, layout)
	for _, item in ipairs(layout) do
		item.field = new_field(prefix .. item.name, item)
		fields[prefix .. item.name .. ":" .. item.type] = item.field
		declare(prefix, item.element or {})
	end
end

for name, layout in pairs(layouts) do
	declare(name == "header" and "midplane." or "midplane." .. name .. ".", layout)
end
midplane.fields = fields

local header_lane = fields["midplane.lane:Lane"]

-- Reading by layout

local function address(range)
	local side = range(3, 1):uint()
	return string.format("%d.%d%s", range(0, 1):uint(), range(1, 2):uint(), SIDE_SUFFIXES[side] or "." .. side)
end

-- Adds a field of fixed size to the tree, and returns its value.
local function add_fixed(tree, item, range)
	if item.type == "Addr" then
		tree:add(item.field, range, address(range))
		return address(range)
	elseif item.type == "Term" then
		local counter, mate = range(3, 4):uint(), range(7, 1):uint()
		tree:add(item.field, range, counter):append_text(mate ~= 0 and ", held by side " .. (3 - mate) or "")
		return counter
	end
	tree:add(item.field, range)
	if item.type == "MAC" or item.type == "Incarnation" then
		return nil
	elseif item.size == 8 then
		return range:uint64()
	end
	local value = item.mask and bit.band(range:uint(), item.mask) or range:uint()
	if item.type == "bool" then
		return value ~= 0
	end
	return names[item.type] and (names[item.type][value] or "unknown(" .. value .. ")") or value
end

-- Adds the layout's fields from offset on, and notes their values. Returns where
-- they end, or nil if that is beyond stop.
local function add_layout(tree, layout, tvb, offset, stop, values)
	for _, item in ipairs(layout) do
		if item.added and offset == stop then -- from an earlier release
			break
		elseif offset + item.size > stop then
			return nil
		end
		local range = tvb(offset, item.size)
		if item.type == "string" then
			local size = 1 + range:uint()
			if offset + size > stop then
				return nil
			end
			values[item.name] = size > 1 and tvb(offset + 1, size - 1):string(ENC_UTF_8) or ""
			tree:add(item.field, tvb(offset, size), values[item.name])
			offset = offset + size
		elseif item.type == "list" then
			local list = tree:add(item.field, range)
			values[item.name] = range:uint()
			offset = offset + 1
			for _ = 1, range:uint() do
				offset = add_layout(list, item.element, tvb, offset, stop, {})
				if not offset then
					return nil
				end
			end
		else
			values[item.name] = add_fixed(tree, item, range)
			if item.type == "Lane" and item.field ~= header_lane and item.name ~= "after" then
				tree:add(header_lane, range):set_hidden()
			end
			offset = item.stay and offset or offset + item.size
		end
	end
	return offset
end

-- The Info column

local headlines = {
	data = { "lane", "seq", "priority", "request", "acknow" },
	datagram = { "target", "service", "first" },
	hello = { "status.role", "status.term", "claiming" },
	signal = { "kind", "status.role", "status.term", "reason" },
	handover = { "ready", "page", "pages" },
	join = { "lane", "epoch", "name", "target", "start", "recall" },
	ack = { "lane", "received", "limit", "consumed" },
	nak = { "lane", "ranges" },
	poll = { "lane", "next" },
	leave = { "lane", "reason" },
	["end"] = { "lane", "reason" },
	invite = { "name" },
	tail = { "lane", "name", "clear" },
	history = { "lane", "from", "end" },
	holdings = { "pass", "answer", "list" },
	fetch = { "lane", "first", "count" },
}

local function headline(name, values)
	local words = { name }
	for _, key in ipairs(headlines[name] or {}) do
		local value = values[key]
		if value == true then
			words[#words + 1] = key
		elseif value and tostring(value) ~= "" then
			words[#words + 1] = key:match("[^.]*$") .. "=" .. tostring(value)
		end
	end
	return table.concat(words, " ")
end

-- Frames. Each function returns the Info text, and true if the frame is malformed.

local function add_messages(tree, tvb, offset, stop, lead)
	lead = math.min(lead, stop - offset)
	if lead > 0 then
		tree:add(fields.continuation, tvb(offset, lead))
		offset = offset + lead
	end
	while offset + PREFIX_SIZE <= stop do
		local prefix, length = PREFIX_SIZE, tvb(offset, PREFIX_SIZE):uint()
		if length == LONG_ESCAPE then
			if offset + LONG_PREFIX_SIZE > stop then
				return
			end
			prefix, length = LONG_PREFIX_SIZE, tvb(offset + PREFIX_SIZE, 4):uint()
		end
		tree:add(fields.message_length, tvb(offset, prefix), length)
		offset = offset + prefix
		local here = math.min(length, stop - offset)
		if here > 0 then
			tree:add(fields.message, tvb(offset, here))
		end
		offset = offset + here
	end
end

local function add_records(tree, tvb, offset, stop)
	local texts = {}
	while offset + RECORD_HEADER_SIZE <= stop do
		local first = offset + RECORD_HEADER_SIZE
		local last = first + tvb(offset + 1, 2):uint()
		if last > stop then
			break
		end
		local record = tree:add(fields.record, tvb(offset, 1)):set_len(last - offset)
		local name, values = names.RecordType[tvb(offset, 1):uint()], {}
		local known = add_layout(record, layouts[name] or {}, tvb, first, last, values)
		if not known then
			break
		elseif known < last then
			record:add(fields.surplus, tvb(known, last - known)):add_proto_expert_info(unknown)
		end
		texts[#texts + 1] = headline(name or "unknown", values)
		offset = last
	end
	return #texts > 0 and table.concat(texts, ", ") or "control", offset < stop
end

local function add_sealed(tree, tvb, stop, values)
	local kind = values.kind
	if kind == "control" then
		if HEADER_SIZE + 8 > stop then
			return kind, true
		end
		tree:add(fields.receiver, tvb(HEADER_SIZE, 8))
		return add_records(tree, tvb, HEADER_SIZE + 8, stop)
	end
	local offset = add_layout(tree, layouts[kind], tvb, HEADER_SIZE, stop, values)
	if offset and offset < stop then
		if kind == "hello" then
			tree:add(fields.surplus, tvb(offset, stop - offset)):add_proto_expert_info(unknown)
		else
			local payload = tree:add(fields.payload, tvb(offset, stop - offset))
			if midplane.prefs.insecure then
				add_messages(payload, tvb, offset, stop, values.lead or 0)
			end
		end
	end
	return headline(kind, values), not offset
end

-- Returns the Info text, and what is wrong with the frame, if anything.
local function add_frame(tree, tvb, pinfo)
	if tvb:len() < HEADER_SIZE then
		return "", truncated
	end
	tree:add(fields.version, tvb(0, 1))
	if tvb(0, 1):uint() ~= VERSION then
		return "version " .. tvb(0, 1):uint(), unknown
	end
	local values = {}
	add_layout(tree, layouts.header, tvb, 1, HEADER_SIZE, values)
	pinfo.cols.src = values.source
	local kind, length = values.kind, values.length
	if kind == "probe" or kind == "echo" then
		local lane = tvb(12, 4)
		tree:add(fields.probed, lane, address(lane))
		return string.format("%s of=%s seq=%s", kind, address(lane), tostring(values.seq))
	elseif kind ~= "control" and not layouts[kind] then
		return kind, unknown
	elseif length < HEADER_SIZE + TAG_SIZE then
		return kind, malformed
	end
	-- A capture may be cut short on purpose, so show what there is.
	local text, bad = add_sealed(tree, tvb, math.min(length - TAG_SIZE, tvb:len()), values)
	if length > tvb:len() then
		return text, truncated
	end
	tree:add(fields.tag, tvb(length - TAG_SIZE, TAG_SIZE))
	tree:set_len(length)
	return text, bad and malformed or nil
end

local remarks = { [malformed] = " [malformed]", [truncated] = " [truncated]", [unknown] = " [unknown]" }

function midplane.dissector(tvb, pinfo, root)
	pinfo.cols.protocol = "MIDPLANE"
	local tree = root:add(midplane, tvb())
	local text, fault = add_frame(tree, tvb, pinfo)
	if fault then
		tree:add_proto_expert_info(fault)
	end
	pinfo.cols.info = text .. (remarks[fault] or "")
	return tvb:len()
end

-- Wireshark's VLAN dissector goes by the same table.
local ethertypes = DissectorTable.get("ethertype")
local registered = DEFAULT_ETHERTYPE
ethertypes:add(registered, midplane)

function midplane.prefs_changed()
	local wanted = tonumber(midplane.prefs.ethertype)
	if not wanted or wanted < 0x0600 or wanted > 0xffff or wanted % 1 ~= 0 then
		report_failure("midplane: the EtherType must be a number from 0x0600 to 0xffff")
		return
	end
	ethertypes:remove(registered, midplane)
	ethertypes:add(wanted, midplane)
	registered = wanted
end
