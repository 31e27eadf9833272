/* Calls that create, truncate, rename or unlink by name. What they did is known only as they return. */
#pragma once

#define TEXT_PIECES (4096 / (NAME_BYTES - 1) + 1)

static __always_inline bool is_open(u64 number)
{
	return number == SYS_OPEN || number == SYS_CREAT || number == SYS_OPENAT || number == SYS_OPENAT2;
}

static __always_inline u32 open_flags_of(u64 number, struct pt_regs *regs)
{
	u64 second = SYSCALL_ARG2(regs), third = SYSCALL_ARG3(regs);

	if (number == SYS_OPENAT2)
		bpf_probe_read_user(&third, sizeof(third), (void *)third);
	return number == SYS_CREAT ? O_CREAT | O_TRUNC : number == SYS_OPEN ? second : third;
}

static __always_inline bool naming_begins(u8 *state, u64 number, struct pt_regs *regs)
{
	if (is_open(number) && !(open_flags_of(number, regs) & (O_CREAT | O_TRUNC | O_UNNAMED)))
		return false;
	if (number == SYS_UNLINKAT && SYSCALL_ARG3(regs) & AT_REMOVEDIR)
		return false;
	name_thread(state, false);
	emit_kind(EV_NAMING, API_SYNC);
	return true;
}

static long spell_piece(u32 index, struct path_walk *walk)
{
	struct event *event = &walk->event;
	long length = bpf_probe_read_user_str(event->text.bytes, NAME_BYTES, walk->text + (u64)index * (NAME_BYTES - 1));

	event->kind = EV_TEXT;
	if (length < 0 || !emit(event))
		return walk->lost = true;
	return length < NAME_BYTES;
}
LOOP_BODY(spell_piece, path_walk)

/* Sends a path that a call was given. False if any of it was lost. */
__noinline bool spell_path(int folder, u64 text)
{
	u32 tid = current_tid();
	struct path_walk *walk = new_loop_state(path_walk, .event = { .tid = tid, .kind = EV_FILESYSTEM });
	struct event *event = &walk->event;
	char first;

	if (bpf_probe_read_user(&first, 1, (void *)text) || !emit(event) || !name_container(event))
		return false;
	if (first != '/') {
		struct fs_struct *fs = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), fs);

		start_walk(walk, folder == AT_FDCWD ? &fs->pwd : &file_of(folder)->f_path);
		loop(PATH_STEPS, walk_step, walk);
	}
	walk->text = (void *)text;
	loop(TEXT_PIECES, spell_piece, walk);
	event->kind = EV_SPELLED;
	return !walk->lost && emit(event);
}

/* Whether an open made or emptied a file that is worth recording. */
static __always_inline bool describe_open(struct event *event, u32 flags, u32 fd)
{
	struct file *file = file_of(fd);
	u32 mode = BPF_CORE_READ(file, f_mode);

	if ((BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) != S_IFREG)
		return false;
	if (mode & FMODE_CREATED || flags & O_UNNAMED) {
		event->op = OP_CREATE;
	} else if (flags & O_TRUNC && mode & FMODE_WRITE) {
		event->op = OP_TRUNCATE;
		event->named.op_flags = O_TRUNC;
	} else {
		return false;
	}
	event->named.file = identify((u64)file, event->op);
	return event->named.file;
}

static __always_inline bool describe_naming(struct event *event, u64 number, struct pt_regs *regs)
{
	u64 first = SYSCALL_ARG1(regs), second = SYSCALL_ARG2(regs), third = SYSCALL_ARG3(regs);
	u64 fourth = SYSCALL_ARG4(regs), fifth = SYSCALL_ARG5(regs);

	switch (number) {
	case SYS_TRUNCATE:
		event->op = OP_TRUNCATE;
		event->named.size = second;
		return spell_path(AT_FDCWD, first);
	case SYS_UNLINK:
		event->op = OP_UNLINK;
		return spell_path(AT_FDCWD, first);
	case SYS_UNLINKAT:
		event->op = OP_UNLINK;
		return spell_path(first, second);
	case SYS_RENAME:
		event->op = OP_RENAME;
		return spell_path(AT_FDCWD, first) && spell_path(AT_FDCWD, second);
	}
	event->op = OP_RENAME;
	event->named.op_flags = number == SYS_RENAMEAT2 ? fifth : 0;
	return spell_path(first, second) && spell_path(third, fourth);
}

static __noinline void naming_ends(u64 number, struct pt_regs *regs, s64 result)
{
	/* The return goes first, so that its time leaves out the sending of paths. */
	struct event event = event_now(EV_RETURN, API_SYNC);

	event.returned.position = NO_POSITION;
	emit(&event);
	event.kind = EV_NAMED;
	event.named = (struct named){};
	if (result >= 0 && is_open(number))
		event.named.has_acted = describe_open(&event, open_flags_of(number, regs), result);
	else if (result >= 0)
		event.named.has_acted = describe_naming(&event, number, regs);
	emit(&event);
}
