// `purser connector add` installed this rule with the connector. You may edit it.

@id("NAME-tainted-note")
@reason("The user has just read untrusted content, and later agents will trust this note.")
forbid (principal, action == Action::"NAME.note.save", resource)
when { context.history.tainted }
unless { context.approval.count >= 1 };
