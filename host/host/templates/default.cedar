// Scopes have been checked before any of this is asked.

@id("within-scope")
permit (principal, action, resource);

@id("needs-a-person")
@reason("A step that sends, pays, destroys or administers needs an approver.")
forbid (
  principal,
  action in [Action::"send", Action::"financial", Action::"destructive", Action::"admin"],
  resource
)
unless { context.approval.count >= 1 };
