# The words of the built-in pages in Chinese. en.yaml explains them.
waiting_title: 您正在排队
waiting_lead: 当前访问人数较多，我们正在分批放行。
early_title: 即将开始
early_lead: 开始时在场的访客将随机排序，并排在之后到来的访客前面。
full_title: 请稍候
full_lead: 暂时无法为您安排排队位置。
paused_title: 排队已暂停
paused_lead: 目前暂停放行，排队顺序保持不变。
delayed_title: 马上就好
delayed_lead: 已经轮到您了，但另一项限制暂时不允许通过。
turn_title: 轮到您了
turn_lead: 我们会为您保留片刻。
ready_title: 现在可以重试了
ready_lead: ""
no_cookies_title: 请启用 Cookie
no_cookies_lead: 您的排队位置保存在 Cookie 中，但您的浏览器没有将它发回。
closed_title: 已关闭
closed_lead: 排队已结束，不再放行。
sold_out_title: 已售罄
sold_out_lead: 已经没有剩余，排队结束。
needs_pass_title: 请从入口进入
needs_pass_lead: 此页面仅对已放行的访客开放。如果您此前已进入，则本次访问已结束或闲置过久。
refused_title: 请求过多
refused_lead: ""
unavailable_title: 暂时无法访问
unavailable_lead: ""
never_title: 超出限额
never_lead: 此请求超出了允许的上限。
used_up_title: 没有剩余
used_up_lead: 已售罄，或您已达到限额。
invalid_title: 无法受理此请求
invalid_lead: ""
failed_title: 出错了
failed_lead: 问题出在我们这边。
sorry_title: 抱歉
sorry_lead: ""

keep_open: 请保持此页面打开，轮到您时会自动进入。刷新不会丢失位置。
keep_open_early: 请保持此页面打开，无需刷新。
keeps_trying: 此页面会自动重试。
needs_cookies: 此页面需要 Cookie。如果您的位置不断变化，请启用 Cookie。
reloads_in: 此页面将在 {wait}后重试。
try_in: 请在 {wait}后重试。
try_later: 请稍后重试。
form_unsent: 您的表单尚未提交。
form_resent: 您的表单可能已经提交，请先确认再重新提交。
form_keep_open: 请保持此页面打开。它会为您保留位置，并在可以提交时通知您。
form_send: 刷新此页面即可提交。
form_send_in: 您可以返回，并在 {wait}后重新提交表单。如果您提交了两次，请先确认是否已经成功。

place: 您的位置
expected_wait: 预计等待
opens_in: 距离开始
try_to_send: 尝试立即提交
send: 立即提交
send_again: 仍要再次提交
go_to_door: 前往入口

seconds: "{count} 秒"
minutes: "{count} 分钟"
hours: "{count} 小时"
day: "{count} 天"
days: "{count} 天"
