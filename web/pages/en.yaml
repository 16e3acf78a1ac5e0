# The words of the built-in pages in English. To add a language, copy this file, name it by the language's tag, such as
# fr.yaml or pt-BR.yaml, and list it under `languages` in the rule file.

# Each state of a page has a title, and a sentence below it.
waiting_title: You are in line
waiting_lead: It is very busy, so we are letting people in a few at a time.
early_title: We open soon
early_lead: Everyone who is here when we open gets a random place, ahead of those who come later.
full_title: Please bear with us
full_lead: We cannot give you a place in line just now.
paused_title: The line is paused
paused_lead: Nobody is being let in just now. The line keeps its order.
delayed_title: Almost there
delayed_lead: Your turn has come, but another limit is holding you up for now.
turn_title: It is your turn
turn_lead: We are holding it for you for a short while.
ready_title: You can try again now
ready_lead: ""
no_cookies_title: Please turn on cookies
no_cookies_lead: Your place in line is kept in a cookie, and your browser does not send it back to us.
closed_title: We are closed
closed_lead: The line has closed, and nobody else is being let in.
sold_out_title: Sold out
sold_out_lead: There is nothing left, so the line has closed.
needs_pass_title: Please come in by the entrance
needs_pass_lead: This page is for visitors who have been let in. If you were, your visit has ended or was idle for too long.
refused_title: Too many requests
refused_lead: ""
unavailable_title: Not available just now
unavailable_lead: ""
never_title: Over the limit
never_lead: This request is more than its limit ever allows.
used_up_title: Nothing is left
used_up_lead: It is sold out, or you have had as many as you may.
invalid_title: We cannot take this request
invalid_lead: ""
failed_title: Something went wrong
failed_lead: The fault is on our side.
sorry_title: Sorry
sorry_lead: ""

# What the visitor should do.
keep_open: Keep this page open, and it will take you in when it is your turn. Refreshing keeps your place.
keep_open_early: Keep this page open. There is no need to refresh it.
keeps_trying: This page will keep trying.
needs_cookies: This page needs cookies. If your place keeps changing, please turn them on.
reloads_in: This page will try again in {wait}.
try_in: Please try again in {wait}.
try_later: Please try again later.
form_unsent: Your form has not been sent.
form_resent: Your form may have been sent already. Please check before you send it again.
form_keep_open: Keep this page open. It holds your place, and will tell you when to send the form.
form_send: Reload this page to send it.
form_send_in: Your form must wait. You can go back and send it again in {wait}. If you sent it twice, please check first whether it arrived.

# Labels.
place: Your place
expected_wait: Expected wait
opens_in: Opens in
try_to_send: Try to send it now
send: Send it now
send_again: Send it again anyway
go_to_door: Go to the entrance

# Units of time.
seconds: "{count} s"
minutes: "{count} min"
hours: "{count} h"
day: "{count} day"
days: "{count} days"
