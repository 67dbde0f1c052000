// Purser checks the caller's scopes first, so these rules see only calls that the scopes allow.

@id("within-scope")
permit (principal, action, resource);

@id("needs-a-person")
@reason("A step needs an approver if it sends, pays, destroys or administers, or if Purser does not know what its tool does.")
forbid (
  principal,
  action in [Action::"send", Action::"financial", Action::"destructive", Action::"admin"],
  resource
)
unless { context.approval.count >= 1 };

