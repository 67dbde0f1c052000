// Purser checks the caller's scopes first, so these rules see only calls that the scopes allow.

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

